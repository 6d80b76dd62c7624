"""`hlo-opt report`."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from hlo_opt.cli import FAILED
from hlo_opt.cli.frame import tell
from hlo_opt.errors import UsageError
from hlo_opt.files import read_source, write_text
from hlo_opt.pipeline.options import read_size
from hlo_opt.text.read.reader import read_module
from hlo_opt.tools.report import Report
from hlo_opt.tools.totals import size_text, space_name, space_number


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--top", type=click.IntRange(0), help="Rows in a table: 10, or all in JSON or for 0.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--html", type=click.Path(), metavar="OUT", help="Also write a page with a plot.")
@click.option(
    "--max-peak",
    multiple=True,
    metavar="[SPACE=]SIZE",
    help="Fail if the device's peak, or that of host, fast or a numbered space, is higher.",
)
@click.option("--allow-unknown-attributes", "lenient", is_flag=True, help="Carry them along.")
def command(file: str, top: int | None, html: str | None, as_json: bool, **flags: Any) -> None:
    """Show the memory peak of FILE, what is live there, and where its work goes.

    Exit status: 0 done, 1 bad input or a peak over --max-peak, 2 bad usage.
    """
    limits = dict(map(_read_limit, flags["max_peak"]))
    report = Report(read_module(read_source(file), flags["lenient"]))
    if html:
        from hlo_opt.tools.report.page import report_page

        write_text(html, report_page(report))
    if as_json:
        write_text("-", json.dumps(report.as_json(top or None), indent=2) + "\n")
    elif html != "-":
        from hlo_opt.tools.report.terminal import report_text

        write_text(
            "-", report_text(report, 10 if top is None else top or None, sys.stdout.isatty())
        )
    over = [s for s in report.spaces if s.peak_bytes > limits.get(s.number, s.peak_bytes)]
    for space in over:
        excess = size_text(space.peak_bytes - limits[space.number])
        peak = f"the peak in {space_name(space.number)} is {size_text(space.peak_bytes)}"
        tell(f"{file}: error: {peak}, {excess} over --max-peak")
    if over:
        sys.exit(FAILED)


def _read_limit(text: str) -> tuple[int, int]:
    space, _, size = text.rpartition("=")
    try:
        return space_number(space or "device"), read_size(size)
    except ValueError:
        raise UsageError(f"--max-peak takes a size like 80GiB or host=1TiB, not '{text}'") from None
