"""`hlo-opt --check GOLDEN FILE...` and `--update`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from hlo_opt.cli import FAILED
from hlo_opt.cli.colour import show_diff
from hlo_opt.cli.frame import tell
from hlo_opt.pipeline.job import Job
from hlo_opt.tools.golden import Verdict
from hlo_opt.tools.golden.batch import Batch
from hlo_opt.tools.golden.folders import orphans, pair_files

if TYPE_CHECKING:
    from hlo_opt.pipeline.runner import Observer

_LINES_FOR_EACH_OF_MANY = 60
_ONLY_FOR_PRINTING = ("print_after_all", "diff", "stats")


def run(job: Job, files: Sequence[str], output: str, flags: dict[str, Any]) -> None:
    """Without `--check`, the first of `files` is the golden file or folder."""
    golden, *inputs = files if flags["check"] is None else (flags["check"], *files)
    if not (golden and inputs):
        raise click.UsageError("give GOLDEN, then one FILE or more")
    if golden == "-":
        raise click.UsageError("GOLDEN must be a file or a folder, not standard input")
    if output != "-" or any(flags[name] for name in _ONLY_FOR_PRINTING):
        raise click.UsageError("-o, --diff, --stats and --print-after-all do not go with GOLDEN")
    job.plan()  # A mistake in it is told once, not for each file.
    batch = Batch(job, flags["update"], flags["load"], partial(_observers, flags))
    batch.observers()  # And so is one in a limit.
    if len(inputs) > 1 or golden.endswith("/") or any(map(os.path.isdir, (golden, *inputs))):
        is_good = _check_many(batch, inputs, golden, flags["jobs"])
    else:
        [verdict] = batch.run({golden: inputs[0]})
        _show(verdict, len(verdict.lines))
        is_good = verdict.is_good
    if not is_good:
        sys.exit(FAILED)


def _check_many(batch: Batch, inputs: list[str], folder: str, jobs: int | None) -> bool:
    if os.path.isfile(folder):
        raise click.UsageError(f"many inputs need a folder as GOLDEN, and '{folder}' is a file")
    pairs = pair_files(inputs, folder)
    counts: Counter[str] = Counter()
    is_good = True
    for verdict in chain(batch.run(pairs, jobs), orphans(inputs, folder, pairs)):
        _show(verdict, _LINES_FOR_EACH_OF_MANY)
        counts[verdict.status] += 1
        is_good &= verdict.is_good
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    tell(f"{counts.total()} file{'s' * (counts.total() > 1)}: {summary}")
    return is_good


def _observers(flags: dict[str, Any]) -> list[Observer]:
    if not flags["validate"]:
        return []
    from hlo_opt.cli.budget import validation

    return [validation(flags)]


def _show(verdict: Verdict, most_lines: int) -> None:
    status, name, golden, lines, notes = verdict
    for note in notes:
        tell(f"warning: {note}")
    if status == "different":
        left = len(lines) - most_lines
        show_diff([*lines[:most_lines], *[f"... and {left} more lines"] * (left > 0)])
        tell(f"{name}: differs from {golden}; --update accepts the change")
    elif status == "failed":
        tell(lines[0])
    elif status == "missing":
        tell(f"{name}: there is no {golden}; --update writes it")
    elif status == "orphaned":
        tell(f"{golden}: its input is gone; delete it if that is meant")
    elif status == "updated":
        tell(f"{golden}: updated")
