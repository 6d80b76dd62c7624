"""A report on the terminal."""

from __future__ import annotations

import io
import shutil

import rich.table
from rich.console import Console

from hlo_opt.tools.report import Report
from hlo_opt.tools.report.tables import (
    NUMERIC,
    Table,
    headline,
    module_tables,
    space_tables,
    whereabouts,
)

_UNBOUNDED_WIDTH = 10_000
_KEPT_WHOLE = NUMERIC | {"role", "opcode"}


def report_text(report: Report, top: int | None, is_terminal: bool = False) -> str:
    """Fitted to the terminal and with bold titles; or else plain, with each row on one line."""
    console = Console(
        file=(text := io.StringIO()),
        force_terminal=is_terminal,
        width=shutil.get_terminal_size().columns if is_terminal else _UNBOUNDED_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for note in report.notes:
        console.print(note)
    for space in report.spaces:
        console.print(f"\n{headline(space)}", style="bold")
        if space.peak_bytes:
            console.print("\n".join(whereabouts(report, space)))
        for table in space_tables(space, top):
            _show(console, table.without("op_name", "source") if "role" in table.heads else table)
    for table in module_tables(report, top):
        _show(console, table)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().strip().splitlines())


def _show(console: Console, table: Table) -> None:
    console.print(f"\n{table.title}{': none' * (not table.rows)}", style="bold")
    grid = rich.table.Table(box=None, header_style="dim")
    for head in table.heads:
        is_number = head in NUMERIC
        grid.add_column(
            head,
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=head in _KEPT_WHOLE,
        )
    for row in table.rows:
        grid.add_row(*row)
    if table.rows:
        console.print(grid)
    if table.hidden:
        console.print(f" and {table.hidden:,} more")
