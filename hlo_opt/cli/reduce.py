"""`hlo-opt reduce`."""

from __future__ import annotations

from tempfile import TemporaryDirectory
from typing import Any

import click

from hlo_opt.cli.frame import tell
from hlo_opt.files import read_source, write_text
from hlo_opt.text.read.reader import read_module
from hlo_opt.tools.origins import printable
from hlo_opt.tools.reduce import Reducer
from hlo_opt.tools.reduce.command import FailingCommand


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--test", required=True, metavar="'CMD {}'", help="A shell command that fails on FILE."
)
@click.option("--match", metavar="REGEX", help="What the failure prints, if the guess is wrong.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="For each run. If the input takes longer, the hang is the failure to keep.",
)
@click.option("--max-tries", type=click.IntRange(1), default=2000, help="Stop after so many runs.")
@click.option("-o", "--output", default="-", type=click.Path(), help="Keep the best so far here.")
@click.option("--allow-unknown-attributes", "lenient", is_flag=True, help="Carry them along.")
def command(file: str, test: str, output: str, max_tries: int, **flags: Any) -> None:
    """Shrink the module in FILE while a command still fails on it in the same way.

    The same way is the same exit status and the same last error message, apart from its numbers.
    Every candidate is valid HLO. Ctrl-C stops the search and prints the best so far.
    """

    def show(text: str) -> None:
        tell(f"try {reducer.tries}: {_lines(text)} lines")
        if output != "-":
            write_text(output, text)

    source = read_source(file)
    module = read_module(source, flags["lenient"])
    with TemporaryDirectory(prefix="hlo-opt-") as folder:
        failing = FailingCommand(test, folder, flags["match"], flags["timeout"])
        reducer = Reducer(module, failing.fails_alike, max_tries, show)
        tell(printable(f"keeping this failure: {failing.learn(source.text)}"))
        try:
            reducer.run()
        finally:
            write_text(output, reducer.text or source.text)
    result = _lines(reducer.text or source.text)
    ending = ", the limit of --max-tries" * (reducer.tries == max_tries)
    tell(f"from {_lines(source.text)} lines to {result} in {reducer.tries} tries{ending}")


def _lines(text: str) -> str:
    return f"{len(text.strip().splitlines()):,}"
