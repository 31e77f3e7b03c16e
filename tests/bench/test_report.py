"""Names stay text in every report, and a damaged file of results is a clear error."""

import json
import re
from xml.etree import ElementTree

import pytest

from ferrum_triton.core.jsonfile import InputError
from ferrum_triton.tools.bench import report

from ..released import SAMPLES

NAMES = [
    "a|b",
    r"a\|b",
    "two\nlines",
    "*b* _i_ `c` [l](u) ~~s~~",
    "<b>&amp;<!-- /results -->",
    "$x^$",
    "LOSS 1.5",
]


def results_with(name):
    results = json.loads((SAMPLES / "results.json").read_text())
    for entry in results["measurements"]:
        if entry["workload"]["name"] == "bias":
            entry["workload"]["name"] = name
    return results


@pytest.mark.parametrize("name", NAMES)
def test_markdown_shows_a_name_as_typed(name):
    renderer = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    text = report.markdown(results_with(name))
    page = ElementTree.fromstring(f"<page>{renderer.render(text).replace('<br>', chr(10))}</page>")
    row = page.find("table/tbody/tr")
    assert (row[0].text, row[1].text) == (name, "956.7")
    assert any(f"({name} 24214.7 us" in item.text for item in page.iter("li"))
    assert "<!-- /results -->" not in text


def test_a_text_table_spells_out_control_characters():
    text = report.as_text(report.time_table(report.rows_of(results_with("a\nb\x1b[2J\ud800 é"))))
    assert text.splitlines()[1].startswith(r"a\nb\x1b[2J\ud800 é ")


def test_a_plot_takes_any_name(tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    from ferrum_triton.tools.bench.plot import plot_workloads

    results = results_with("$x^$\x00\ud800")
    results["machine"]["device"] = "$y^$"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot_workloads(results, tmp_path / "plot.svg")
    assert {r"$x^$\x00\ud800 (LOSS)", "$y^$"} <= {
        *ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    }


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ('"schema": 1', '"schema": 2', "newer"),
        ('"pass"', '"phase"', "'pass' is missing"),
        (r'"floor_us": [\d.]+', '"floor_us": "slow"', "wrong kind"),
    ],
)
def test_damaged_results(tmp_path, pattern, replacement, words):
    path = tmp_path / "results.json"
    path.write_text(re.sub(pattern, replacement, (SAMPLES / "results.json").read_text()))
    with pytest.raises(InputError, match=words):
        report.load_results(path)
