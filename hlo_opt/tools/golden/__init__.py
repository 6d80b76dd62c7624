"""Golden files: comparing what a job prints with what was committed, and rewriting that."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlo_opt.errors import HloError, HloWarning, Source
from hlo_opt.files import read_source, write_text
from hlo_opt.pipeline.job import Job
from hlo_opt.text.read.dialects import tidied
from hlo_opt.tools.line_diff import clipped_diff, unified_diff

if TYPE_CHECKING:
    from hlo_opt.pipeline.runner import Observer

Status = Literal["same", "different", "missing", "updated", "failed", "orphaned"]


class Verdict(NamedTuple):
    """How one input compares with its golden file."""

    status: Status
    name: str
    golden: str
    lines: Sequence[str] = ()
    """The diff, or the error."""
    notes: Sequence[str] = ()
    """The warnings on the way."""

    @property
    def is_good(self) -> bool:
        return self.status in ("same", "updated")


def check_golden(
    job: Job, source: Source, golden: str, update: bool = False, observers: Sequence[Observer] = ()
) -> Verdict:
    """Run `job` on `source` and compare the result with the file `golden`, or write it there."""
    text = job.run(source, observers)
    if count := text.count(" constant({...})"):
        message = f"{source.name}: a change in its {count} elided constant(s) would go unseen"
        warnings.warn(message, HloWarning, 2)
    expected = None
    with suppress(HloError) if update else nullcontext():  # An update also mends a damaged file.
        if os.path.exists(golden):
            expected = tidied(read_source(golden))
    if expected and _trimmed(expected.text) == _trimmed(text):
        return Verdict("same", source.name, golden)
    if update:
        _write(golden, text)
        return Verdict("updated", source.name, golden)
    if expected is None:
        return Verdict("missing", source.name, golden)
    old = _as_canonical(job, expected) if job.style == "canonical" else expected.text
    lines = clipped_diff(unified_diff(_trimmed(old), _trimmed(text), golden, source.name, 2))
    return Verdict("different" if lines else "same", source.name, golden, lines)


def _trimmed(text: str) -> str:
    """Editors and commit hooks take away the blank lines at the end of a file."""
    return text.rstrip("\n")


def _as_canonical(job: Job, golden: Source) -> str:
    """So a golden file may be in any style, and outlives a change of the canonical form."""
    with suppress(HloError):  # What is not HLO is compared as it stands.
        return job._replace(passes="").run(golden)
    return golden.text


def _write(golden: str, text: str) -> None:
    with suppress(OSError):  # If the folder cannot be made, writing the file says why.
        os.makedirs(os.path.dirname(golden), exist_ok=True)
    write_text(golden, text)
