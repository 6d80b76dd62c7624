"""What the subcommands share: their FILE, and how they read it and print JSON."""

from __future__ import annotations

import json

import click

from hlo_opt.files import read_source, write_text
from hlo_opt.ir import Module
from hlo_opt.text.read.reader import read_module

PATH = click.Path(allow_dash=True, readable=False)
"""It makes the shell complete file names. What is wrong with a file is told when it is used."""

file_argument = click.argument("file", type=PATH)
lenient_option = click.option(
    "--allow-unknown-attributes", "lenient", is_flag=True, help="Carry them along as text."
)


def load(path: str, lenient: bool) -> Module:
    return read_module(read_source(path), lenient)


def print_json(record: object) -> None:
    write_text("-", json.dumps(record, indent=2) + "\n")
