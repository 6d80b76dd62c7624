"""Reporting the progress of a pass that works in stages."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

from hlo_opt.progress import report_progress


class Stage(NamedTuple):
    """A stretch of the progress bar. Call it with the share of the stage that is done."""

    start: float = 0
    end: float = 1

    def __call__(self, share: float) -> None:
        report_progress(min(self.start + (self.end - self.start) * share, self.end), 1)

    def split(self, *weights: float) -> list[Stage]:
        unit = (self.end - self.start) / sum(weights)
        marks = accumulate((unit * weight for weight in weights), initial=self.start)
        return [Stage(*ends) for ends in pairwise(min(mark, self.end) for mark in marks)]
