"""Turns benchmark results into Markdown and a plot.

python benchmarks/report.py results.json --markdown docs/benchmarks.md --plot docs/benchmarks.png
"""

import argparse
import re
from pathlib import Path

from ferrum_triton.core.jsonfile import InputError
from ferrum_triton.tools.bench import plot, report


def update_page(path: Path, section: str, text: str) -> None:
    """Replaces what lies between the section's markers, or appends it, and keeps the rest of the page."""
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    page, block = path.read_text() if path.exists() else "", f"{start}\n{text}{end}"
    page, found = re.subn(f"{re.escape(start)}.*?{re.escape(end)}", lambda _: block, page, flags=re.DOTALL)
    path.write_text(page if found else f"{page}\n{block}\n".lstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, help="from --benchmark-json, --results or bench --json")
    parser.add_argument("--markdown", type=Path, help="the page to update (default: print)")
    parser.add_argument("--section", default="results", help="the name in the page's <!-- markers -->")
    parser.add_argument("--plot", type=Path, help="a .png or .svg; a width sweep is drawn against width")
    options = parser.parse_args()
    try:
        results = report.load_results(options.results)
    except InputError as error:
        parser.error(str(error))

    text = report.markdown(results)
    if options.markdown:
        update_page(options.markdown, options.section, text)
    else:
        print(text)
    if options.plot:
        is_sweep = all(row.workload.group == "widths" for row in report.rows_of(results))
        (plot.plot_widths if is_sweep else plot.plot_workloads)(results, options.plot)


if __name__ == "__main__":
    main()
