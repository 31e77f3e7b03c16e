"""A patched model against the same model unpatched."""

import copy
import inspect
import io
from functools import partial

import pytest
import torch
import transformers
from torch.testing import assert_close

import ferrum_triton as ft
from ferrum_triton.patching import gates

from .models import FAMILIES, VOCABULARY, batch, gives_logits, step, tiny


def compared(model, **inputs):
    """Patches a model, which must keep its loss and its gradients. Gives the report and the outputs."""
    wanted = step(model, **inputs)[1]
    report = ft.patch(model)
    outputs, found = step(model, **inputs)
    assert_close(found, wanted)
    return report, outputs


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_gradients_of_each_family(family):
    model, calls = tiny(family), []
    model.lm_head.register_forward_pre_hook(lambda *_: calls.append(1))
    report, outputs = compared(model)
    rms_norms = [name for name, each in model.named_modules() if "RMSNorm" in type(each).__name__]
    gate = {"Gemma2": "geglu", "Gemma3": "geglu", "Mixtral": None, "Phi3": None, "GPT2": None}.get(
        family, "swiglu"
    )
    mlps = {"model.layers.0.mlp": gate} if gate else {}
    assert report.replaced == {"loss": "linear_cross_entropy", **dict.fromkeys(rms_norms, "rms_norm"), **mlps}
    assert bool(report.left) == (family in ("Cohere", "GPT2")) == (not rms_norms)
    assert (gives_logits(outputs), len(calls)) == (False, 2)
    assert (outputs.get("aux_loss") is not None) == (family == "Mixtral")


@pytest.mark.parametrize("family", ["Llama", "Gemma2"])
def test_a_large_gated_product_saves_no_activation(family, monkeypatch):
    def wide_arrays_saved():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: saved.append(each) or each, lambda each: each
        ):
            model(**batch())
        return len({each.data_ptr() for each in saved if each.numel() == 2 * 7 * 24 and each.shape[-1] == 24})

    model = tiny(family)
    monkeypatch.setattr(gates, "LARGE_BYTES", 0)
    assert wide_arrays_saved() == 4
    report = compared(model)[0]
    assert wide_arrays_saved() == 3
    with ft.batch_invariant():
        assert wide_arrays_saved() == 4
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda *_: None)
    assert (wide_arrays_saved(), [*report.left]) == (4, ["model.layers.0.mlp"])


@pytest.mark.parametrize(
    "inputs",
    [
        {"num_items_in_batch": 37},
        {"num_items_in_batch": torch.tensor(37), "shift_labels": batch()["labels"].flip(1)},
        {"labels": batch()["input_ids"], "ignore_index": int(batch()["input_ids"][1, 3])},
        {"labels": batch()["labels"][:, -4:], "logits_to_keep": 4},
        {"return_dict": False},
    ],
    ids=" ".join,
)
def test_the_arguments_of_the_loss(inputs):
    assert not gives_logits(compared(tiny("Llama"), **inputs)[1])


def test_a_bias_gradient_checkpointing_and_a_new_vocabulary():
    model = tiny("Phi")
    model.lm_head.bias.data.normal_()
    model.gradient_checkpointing_enable()
    unpatched = copy.deepcopy(model)
    assert not gives_logits(compared(model)[1])
    for each in (model, unpatched):
        torch.manual_seed(0)
        each.resize_token_embeddings(VOCABULARY + 5, mean_resizing=False)
    outputs, found = step(model)
    assert_close(found, step(unpatched)[1])
    assert not gives_logits(outputs)


@pytest.mark.parametrize("family", ["Qwen3", "Gemma2"])
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_as_near_to_float32_as_it_was(family, autocast):
    model = tiny(family).bfloat16()
    exact = step(copy.deepcopy(model).float())[1]
    model = model.float() if autocast else model

    def error():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            found = step(model)[1]
        assert found["loss"].dtype is torch.float32
        return sum((found[name] - exact[name]).square().sum() for name in exact).sqrt()

    before = error()
    ft.patch(model)
    assert error() <= 1.25 * before


def test_other_calls_get_logits_and_a_training_call_says_why_not():
    model, inputs = tiny("Gemma2"), batch()

    def others():
        with torch.no_grad():
            untracked = model.train()(**inputs).logits
        unlabelled, evaluated = model(inputs["input_ids"]).logits, model.eval()(**inputs)
        generated = model.generate(inputs["input_ids"], max_new_tokens=3, do_sample=False)
        return untracked, unlabelled, evaluated.logits, evaluated.loss, generated

    wanted = others()
    ft.patch(model)
    assert_close(others(), wanted)
    logits = model.train()(**inputs).logits
    uses = [lambda: logits[0], lambda: logits.argmax(-1), lambda: logits.shape, lambda: logits / 2]
    for use in (*uses, lambda: torch.softmax(logits, -1), lambda: torch.cat([logits])):
        with pytest.raises(RuntimeError, match=r"no logits: under ft\.patch"):
            use()


def test_it_saves_loads_copies_and_is_undone(tmp_path):
    model = tiny("Qwen3")
    attributes, signature = [set(vars(each)) for each in model.modules()], inspect.signature(model.forward)
    wanted, report = step(model)[1], ft.patch(model)
    assert inspect.signature(model.forward) == signature
    model.save_pretrained(tmp_path)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    copies = [copy.deepcopy(model), torch.load(file, weights_only=False)]
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()

    assert ft.patch(model).replaced == report.replaced
    report.undo()
    report.undo()
    assert [set(vars(each)) for each in model.modules()] == attributes
    assert (report.replaced, gives_logits(step(model)[0])) == ({}, True)
    for weight in model.parameters():  # which no copy may still use
        weight.data.zero_()
    for each in (*copies, loaded):
        outputs, found = step(each)
        assert_close(found, wanted)
        assert gives_logits(outputs) == (each is loaded)


def test_a_replica_of_data_parallel_runs_its_own_forward():
    ft.patch(model := tiny("Llama"))
    replicas = [each._replicate_for_data_parallel() for each in model.modules()]
    assert all(each.forward.__self__ is each for each in replicas)
    assert not gives_logits(step(model)[0])


def test_a_failed_call_leaves_the_model_whole():
    ft.patch(model := tiny("Llama"))
    with pytest.raises(ValueError, match="labels must have one value for each"):
        step(model, labels=batch()["labels"][:, 1:])
    assert gives_logits(model.eval()(**batch()))
    assert not gives_logits(step(model.train())[0])


@pytest.mark.parametrize("fullgraph", [True, False])
def test_under_torch_compile(fullgraph):
    if fullgraph and torch.__version__ < "2.13":
        pytest.skip("torch 2.10 breaks the graph where an attribute is deleted")
    model = tiny("Granite", num_hidden_layers=0)
    if not fullgraph:
        model.model.norm.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    wanted = step(model)[1]
    ft.patch(model)
    torch.compiler.reset()
    model.compile(backend="eager", fullgraph=fullgraph)
    for _ in range(2):
        outputs, found = step(model.train())
        assert_close(found, wanted)
        assert (gives_logits(outputs), gives_logits(model.eval()(**batch()))) == (False, True)


@pytest.mark.parametrize("patched_first", [False, True])
@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], ["q_proj", "lm_head"]], ids=" ".join)
def test_lora(patched_first, targets):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(0)
        return peft.get_peft_model(
            model, peft.LoraConfig("CAUSAL_LM", r=2, target_modules=targets, init_lora_weights=False)
        )

    wanted, model = step(adapted(tiny("Llama")), num_items_in_batch=20)[1], tiny("Llama")
    if patched_first:
        report, model = ft.patch(model), adapted(model)
    else:
        report = ft.patch(model := adapted(model))
    outputs, found = step(model, num_items_in_batch=20)
    assert_close(found, wanted)
    assert gives_logits(outputs) == ("lm_head" in targets) == ("lora" in report.left.get("loss", ""))


@pytest.mark.parametrize("patched_first", [False, True])
def test_accelerates_hooks_and_mixed_precision(patched_first):
    accelerate = pytest.importorskip("accelerate")
    wanted = step(model := tiny("Llama"))[1]
    if patched_first:
        ft.patch(model)
    for module in model.modules():
        accelerate.hooks.add_hook_to_module(
            module, accelerate.hooks.AlignDevicesHook("cpu", io_same_device=True)
        )
    model.forward = accelerate.utils.convert_outputs_to_fp32(model.forward)
    report = ft.patch(model)
    outputs, found = step(model)
    assert_close(found, wanted)
    assert (report.left, gives_logits(outputs)) == ({}, False)
    report.undo()
    assert gives_logits(step(model)[0])


def test_a_trainer_with_gradient_accumulation_follows_the_unpatched_curve(tmp_path):
    pytest.importorskip("accelerate")
    tokens = torch.randint(3, VOCABULARY, (24, 8), generator=torch.Generator().manual_seed(0))
    rows = [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(8) < at % 7, -100)}
        for at, row in enumerate(tokens)
    ]

    def curve(patched):
        model = tiny("Qwen2")
        report = ft.patch(model) if patched else None
        options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "num_train_epochs": 1}
        quiet = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
        arguments = transformers.TrainingArguments(
            tmp_path, learning_rate=0.01, logging_steps=1, **options, **quiet
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
        assert not (report and report.left)
        steps = [(each["loss"], each["grad_norm"]) for each in trainer.state.log_history[:-1]]
        return torch.tensor(steps), trainer.evaluate(rows)["eval_loss"]

    assert_close(curve(True), curve(False), rtol=1e-5, atol=1e-4)  # some versions log four decimals


@pytest.mark.parametrize("patched_first", [False, True])
def test_a_model_that_accelerate_prepares_copies_and_unwraps(patched_first, request):
    accelerate = pytest.importorskip("accelerate")
    forget = partial(accelerate.state.AcceleratorState._reset_state, reset_partial_state=True)
    forget()
    request.addfinalizer(forget)
    accelerator, model = accelerate.Accelerator(mixed_precision="bf16", cpu=True), tiny("Granite")
    wanted, signature = step(accelerator.prepare(tiny("Granite")))[1], inspect.signature(model.forward)
    if patched_first:
        ft.patch(model, norms=False)
    report = ft.patch(accelerator.prepare(model), norms=False)
    twin = copy.deepcopy(model)
    outputs, found = step(model)
    assert_close(found, wanted, rtol=0.02, atol=0.02)
    assert ("loss" in report.replaced, gives_logits(outputs)) == (True, False)
    assert inspect.signature(model.forward) == signature

    report.undo()
    assert_close(step(model)[1], wanted)
    ft.patch(model, norms=False)
    assert_close(step(model)[1], found)
    for weight in model.parameters():  # which the copy must not use
        weight.data.zero_()
    assert_close(step(twin)[1], found)
    unwrapped = accelerator.unwrap_model(twin, keep_fp32_wrapper=False)
    assert_close(step(unwrapped)[1], step(tiny("Granite"))[1])
    assert ft.patch(unwrapped).left == {}
    assert not gives_logits(step(unwrapped)[0])
