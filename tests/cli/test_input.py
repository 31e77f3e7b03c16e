"""Input as people type it, and what a mistake looks like."""

import json
from pathlib import Path

import pytest

from ferrum_triton.core.jsonfile import SIZE_LIMIT
from ferrum_triton.tools.bench import spelling
from ferrum_triton.tools.bench.workload import load_workloads, save_workloads
from ferrum_triton.tools.cli import main

SAMPLE = Path(__file__).with_name("workloads-v1.json")


@pytest.mark.parametrize(
    ("parse", "spellings", "meaning"),
    [
        (
            spelling.shape,
            ["4096x50257", "4096,50257", "(4096, 50257)", "4096 X 50_257", "torch.Size([4096, 50257])"],
            (4096, 50257),
        ),
        (spelling.shape, ["8x128x256", "8 x 128 x 256", "8,128,256", "8 128 256"], (8, 128, 256)),
        (spelling.shape, ["7", "(7,)", 7, [7.0]], (7,)),
        (spelling.dtype, ["bf16", "BF16", "bfloat16", "torch.bfloat16", "mx.bfloat16"], "bfloat16"),
        (spelling.axes, ["0,2,3", "(0, 2, 3)", [0, 2, 3]], (0, 2, 3)),
        (spelling.axes, ["-1", -1], (-1,)),
        (spelling.axes, ["all", "None", None], None),
        (spelling.duration, ["90", "90s", "1.5m", "1m30s", "90 sec"], 90),
    ],
)
def test_spellings(parse, spellings, meaning):
    assert [parse(text) for text in spellings] == [meaning] * len(spellings)


def test_version_1_reads_and_writes_back_unchanged(tmp_path):
    save_workloads(tmp_path / "copy.json", load_workloads(SAMPLE))
    assert json.loads((tmp_path / "copy.json").read_text()) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("wrapper", ["%s", '{"schema": 1, "workloads": %s}'])
def test_files_as_windows_saves_them(tmp_path, encoding, wrapper):
    path = tmp_path / "shapes.json"
    path.write_bytes((wrapper % SAMPLE.read_text()).replace("\n", "\r\n").encode(encoding))
    assert load_workloads(path) == load_workloads(SAMPLE)


def assert_mistake(capsys, arguments, words):
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert words in printed.err
    assert len(printed.err) < 600


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tunes", "record, tune, bench"),
        ("tune --bugdet 5m", "--budget"),
        ("tune --budget soon", "90s, 5m"),
        ("tune --budget 0", "above zero"),
        ("tune --op softmx --shape 4", "did you mean softmax"),
        ("tune --op sum", "--shape"),
        ("bench --op sum --shape 4x", "4096x50257"),
        ("bench --op sum --shape 4,096x8", "4096x50257"),
        ("bench --op sum --shape 4096x50,257", "thousands separator"),
        ("bench --op entropy --shape 4x8 --out-dtype float64", "gives float32"),
        ("explain --op value_range --shape 4 --dtype uint64", "uint64"),
        ("bench --op sum --shape 0x8", "at least 1"),
        ("bench --op sum --shape 4 --dtype fp8", "bfloat16"),
        ("bench --op sum --shape 4 --against apex", "liger"),
        ("bench --op sum --shape 4 --plot a.doc", ".png"),
        ("explain", "--op"),
        ("explain --op sum --shape 4x8 --axis 2", "-2 to 1"),
        ("explain --op sum --shape 4x8 --axis 1,-1", "twice"),
        ("explain --op softmax --shape 4 --dtype int8", "float32"),
        ("explain --op argmax --shape 4x8 --axis 0,1", "one axis"),
        ("explain --op sum --shape 4 --device voodoo", "H100"),
        ("warmup absent.json", "absent.json"),
        ("record", "COMMAND"),
        ("record -- ./no-such-program", "no-such-program"),
    ],
)
def test_a_mistake_on_the_command_line(capsys, line, words):
    assert_mistake(capsys, line.split(), words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("[]", "no workloads"),
        ('[{"op": "sum", "sha', "cut short"),
        ('[{"op": "sum", "shape": [4]},\n]', "no comma after the last item"),
        ('// mine\n[{"op": "sum", "shape": [4]}]', "no comments"),
        ('{"schema": 2, "workloads": []}', "newer"),
        ('{"schema": 1, "entries": []}', "not a workload file"),
        ('[{"op": "sum", "shape": [4], "stride": [2]}]', "did you mean strides"),
        ('[{"op": "sum", "shape": [4]}, {"name": "b", "op": "sum"}]', "workload 2 ('b')"),
        ('[{"op": "sum", "shape": [4], "softcap": 3}]', "sum takes no softcap"),
        ('[{"op": "sum", "op": "max", "shape": [4]}]', "twice"),
        ('{"op": "softmax", "shape": [4, 4], "strides": [1, 1], "in_place": true}', "share no memory"),
        ('{"op": "sum", "shape": [1, 4], "strides": [4611686018427387904, 1]}', "64-bit addresses"),
        ('{"op": "token_logprobs", "shape": [4, 4], "tokens": 4611686018427387904}', "64-bit addresses"),
        ('{"op": "cross_entropy", "shape": [4, 4], "label_smoothing": 2}', "between 0 and 1"),
        *(
            pytest.param(json.dumps({"op": "sum", "shape": [4], field: value}), words, id=f"vast {field}")
            for field, value, words in [
                ("count", 10**400, "fit in 64 bits"),
                ("offset", 10**400, "fit in 64 bits"),
                ("shape", [2] * 100_000, "at most 32 axes"),
                ("axis", [0] * 100_000, "at most 32 axes"),
                ("mask", [10**400] * 100, "64-bit numbers"),
                ("op", "sum" * 100_000, "unknown op"),
            ]
        ),
        pytest.param("[" * 100_000, "JSON", id="nested"),
        pytest.param(" " * (SIZE_LIMIT + 1), "16 MiB", id="vast"),
    ],
)
def test_a_mistake_in_a_file(capsys, tmp_path, text, words):
    (tmp_path / "shapes.json").write_text(text)
    assert_mistake(capsys, ["explain", str(tmp_path / "shapes.json")], words)
