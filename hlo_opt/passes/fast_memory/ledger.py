"""The idle time of the slow bus that no transfer has claimed yet."""

from __future__ import annotations

from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.passes.fast_memory.profile import Profile

_REACHES = (8, 64, 1024)
"""How far a transfer looks for idle time, in slots. The last keeps the search linear."""


class Window(NamedTuple):
    """The slots from `start` up to but not including `done` hide this much of a transfer."""

    start: int
    done: int
    hidden: float


Claim = list[tuple[int, float]]
"""The idle time that was taken from each slot."""


class Ledger:
    """A window is as short as it can be, and never has more in fast memory than fits."""

    def __init__(self, idle: list[float], profile: Profile) -> None:
        self.idle = idle
        self.profile = profile

    def before(self, gap: int, floor: int, seconds: float, size: int) -> Window:
        """For a prefetch that is done at `gap`."""
        for reach in _REACHES:
            idle = self.idle[max(gap - reach, floor) : gap]
            if len(idle) < reach or sum(idle) >= seconds:
                break
            if not self.profile.fits(size, gap - reach, gap - 1):
                break
        idle.reverse()
        count, hidden = _enough(idle, seconds)
        if count and (room := gap - self.profile.earliest(size, gap - count, gap)) < count:
            count, hidden = _enough(idle[:room], seconds)
        return Window(gap - count, gap, hidden)

    def after(self, gap: int, ceiling: int, seconds: float, size: int) -> Window:
        """For an eviction that starts at `gap`."""
        for reach in _REACHES:
            idle = self.idle[gap : min(gap + reach, ceiling)]
            if len(idle) < reach or sum(idle) >= seconds:
                break
        count, hidden = _enough(idle, seconds)
        if count and (room := self.profile.latest(size, gap, gap + count) - gap) < count:
            count, hidden = _enough(idle[:room], seconds)
        return Window(gap, gap + count, hidden)

    def claim(self, slots: range, seconds: float) -> Claim:
        """Take up to `seconds` from these slots, in their order."""
        idle, taken = self.idle, []
        for slot in slots:
            if seconds <= 0:
                break
            if share := min(idle[slot], seconds):
                taken.append((slot, share))
                idle[slot] -= share
                seconds -= share
        return taken

    def release(self, claim: Claim) -> None:
        for slot, share in claim:
            self.idle[slot] += share


def _enough(idle: list[float], seconds: float) -> tuple[int, float]:
    """The fewest of these slots that hide as much of `seconds` as all do, and how much that is."""
    if (total := sum(idle)) <= seconds * 1e-3:
        return 0, 0
    hidden = min(total, seconds)
    return min(bisect_left(list(accumulate(idle)), hidden * (1 - 1e-9)) + 1, len(idle)), hidden
