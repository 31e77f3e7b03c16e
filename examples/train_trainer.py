"""Fine-tunes a model with transformers' Trainer, with and without `ft.patch`, and compares the curves.

python examples/train_trainer.py [--lora]

The text is the topics of Python's own help. Rows have unequal numbers of labels, so that gradient
accumulation is right only if the loss honours `num_items_in_batch`.
"""

import argparse
import tempfile
from pydoc_data.topics import topics

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

import ferrum_triton as ft

ACCUMULATED = 3


def rows_for(options: argparse.Namespace) -> list[dict[str, torch.Tensor]]:
    tokenizer, places = AutoTokenizer.from_pretrained(options.model), torch.arange(options.length)
    tokens = torch.tensor(tokenizer("\n".join(topics.values()), verbose=False).input_ids)
    rows = tokens.unfold(0, options.length, options.length)[: options.steps * options.batch * ACCUMULATED]
    return [
        {"input_ids": row, "labels": row.masked_fill(places < at % 4 * options.length // 4, -100)}
        for at, row in enumerate(rows)
    ]


def curve(
    options: argparse.Namespace, rows: list[dict[str, torch.Tensor]], patched: bool
) -> list[dict[str, float]]:
    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    if options.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig("CAUSAL_LM", target_modules="all-linear"))
    if patched:
        print(ft.patch(model))
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            gradient_accumulation_steps=ACCUMULATED,
            learning_rate=1e-3 if options.lora else 5e-5,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(model, arguments, train_dataset=rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return trainer.state.log_history[:-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=48)
    options = parser.parse_args()

    rows, worst = rows_for(options), 0.0
    pairs = list(zip(curve(options, rows, False), curve(options, rows, True), strict=True))
    print("step   loss, unpatched and patched   gradient norm, likewise")
    for step, pair in enumerate(pairs, 1):
        columns = [[entry[name] for entry in pair] for name in ("loss", "grad_norm")]
        print(f"{step:4}", *(f"{value:13.6f}" for column in columns for value in column))
        worst = max(worst, *(abs(ours / theirs - 1) for theirs, ours in columns))
    print(f"largest relative gap: {worst:.1e}")
    if not worst < 1e-3:
        raise SystemExit("the curves part")


if __name__ == "__main__":
    main()
