"""Showing a diff, in colour on a terminal."""

from __future__ import annotations

import os

import click

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show_diff(lines: list[str], on_stderr: bool = False) -> None:
    if not os.environ.get("NO_COLOR"):
        lines = [
            click.style(line, fg=_COLOURS[line[0]]) if line[:1] in _COLOURS else line
            for line in lines
        ]
    if lines:
        click.echo("\n".join(lines), err=on_stderr)
