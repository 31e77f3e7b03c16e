"""Lookup order, what an entry covers, and tables that cannot be used."""

import json
import os
import warnings
from dataclasses import asdict
from pathlib import Path

import pytest
from ferrum_triton.backends.selection import kernel_backend

import ferrum_triton as ft
from ferrum_triton.api.explanation import dry_run
from ferrum_triton.runtime import pipeline
from ferrum_triton.runtime.tables import sources
from ferrum_triton.runtime.tables.table import read_table

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

SAMPLE = Path(__file__).with_name("table-v1.json")
SHIPPED = sorted((Path(__file__).parents[2] / "autotune_configs").glob("*.json"))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def ones(*shape, **options):
    return torch.ones(shape, device=DEVICE, **options)


def sample(sizes=None, kind=None, **config):
    """The sample's text for this device, with changes to its first entry."""
    document = json.loads(SAMPLE.read_text())
    with ft.use_config(ft.Config()):
        document["device"] = asdict(kernel_backend("triton").device(dry_run(ft.sum, ones(1)).call))
    for key, changes in (("config", config), ("sizes", sizes), ("kind", kind)):
        document["entries"][0][key] |= changes or {}
    return json.dumps(document)


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    sources.forget()
    pipeline.clear_cache()
    return str(path)


def source(x, fn=ft.sum, axis=-1, **options):
    return ft.explain(fn, x, axis, **options).config_source


def test_version_1_reads_and_writes_back_unchanged():
    table = read_table(SAMPLE)
    assert table.entries[0].config == ft.Config(block_kept=2, block_reduced=16, unroll=2, vector=4, warps=1)
    assert json.loads(json.dumps(table.to_json())) == json.loads(SAMPLE.read_text())


def test_lookup_order(tmp_path, monkeypatch):
    x = ones(4, 64)
    assert source(x) == "heuristic"
    assert save(sources.shipped_folder() / "a.json", sample()) == source(x)
    assert save(sources.user_folder() / "a.json", sample()) == source(x)
    monkeypatch.setenv("FERRUM_TABLES", str(tmp_path / "folder"))
    assert save(tmp_path / "folder/a.json", sample()) == source(x)
    monkeypatch.setenv(
        "FERRUM_TABLES", os.pathsep.join(map(str, [SAMPLE, tmp_path / "b.json", tmp_path / "folder"]))
    )
    assert save(tmp_path / "b.json", "\N{ZERO WIDTH NO-BREAK SPACE}" + sample() + "\r\n") == source(x)
    assert ft.sum(x, -1).tolist() == [64] * 4
    with ft.use_config(ft.Config()):
        assert source(x) == "override"


def test_an_entry_covers_its_range_and_nothing_else():
    path = save(sources.user_folder() / "a.json", sample())
    assert [source(ones(4, 60)), source(ones(2, 2, 64)), source(ones(4, 64), ft.mean)] == [path] * 3
    others = [
        source(ones(4, 68)),
        source(ones(5, 64)),
        source(ones(4, 63)),  # no aligned vectors
        source(ones(4, 64, dtype=torch.float16)),
        source(ones(64, 4), axis=0),
        source(ones(4, 64), ft.max),
        source(ones(4, 64), mask=ones(64, dtype=torch.bool)),
        source(ones(4, 64), ft.softmax),  # measured, and the heuristic won
    ]
    assert set(others) == {"heuristic"}


def test_an_entry_for_a_kind_from_a_later_version_is_passed_over_quietly():
    save(sources.user_folder() / "a.json", sample(kind={"monoid": "top_two", "novelty": True}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert source(ones(4, 64)) == "heuristic"


def test_a_packed_entry_passes_quietly_over_rows_that_are_apart():
    path = save(sources.user_folder() / "a.json", sample(variant="packed"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (source(ones(4, 64)), source(ones(4, 128)[:, :64])) == (path, "heuristic")


def test_a_config_that_fits_the_device_but_not_the_shape_falls_through_quietly():
    path = save(sources.user_folder() / "a.json", sample({"reduced": [1, 2**20], "fast": [1, 2**20]}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (source(ones(4, 64)), source(ones(4, 2**20))) == (path, "heuristic")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: "", "empty"),
        (lambda: sample()[:200], "cut short"),
        (lambda: "[1]", "not a table"),
        (lambda: sample().replace('"schema": 1', '"schema": 2'), "newer"),
        (lambda: sample(warps=64), "impossible"),
        (lambda: sample(variant="resident"), "impossible"),
        (lambda: sample(block_reduced=2**40), "no device"),
        (lambda: sample(block_kept=3), "power of two"),
        (lambda: sample(warps="4; import os"), "whole number"),
        (lambda: sample(variant="stream()"), "variant must be"),
        (lambda: sample(stages=2), "no 'stages'"),
        (lambda: sample({"kept": [9, 1]}), "range"),
    ],
)
def test_a_bad_table_gives_one_warning_and_the_right_result(damage, cause):
    path = save(sources.user_folder() / "a.json", damage())
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        results = [ft.sum(ones(4, width), -1).tolist() for width in (64, 60)]
    assert results == [[64] * 4, [60] * 4]
    assert [path in str(warning.message) for warning in caught if warning.category is RuntimeWarning] == [
        True
    ]


def test_a_missing_table_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_TABLES", str(tmp_path / "absent.json"))
    with pytest.warns(RuntimeWarning, match=r"absent\.json"):
        assert source(ones(4, 64)) == "heuristic"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_no_shipped_entry_was_slower_than_the_heuristic(path):
    entries = read_table(path).entries
    assert entries
    assert [entry.workload for entry in entries if entry.time_us > entry.heuristic_us] == []
