"""Register allocation: each array takes the lowest gap that fits, until its last reader."""

from __future__ import annotations

from bisect import bisect_right

from hlo_opt.analysis.swsb import Range
from hlo_opt.passes.scoreboard.program import Array, Step


def allocate(steps: list[Step]) -> None:
    """Give every array its registers."""
    space = FreeSpace()
    dying: dict[int, list[Array]] = {}

    def release(index: int) -> None:
        for array in dying.pop(index, ()):
            assert array.range
            space.give_back(array.range)

    for step in steps:
        # A unit with tokens may write before it has read everything.
        if step.unit is None or step.unit.depth:
            release(step.index)
        for array in step.fresh:
            array.range = space.take(array.size)
            dying.setdefault(array.last_use, []).append(array)
        release(step.index)


_PAGE = 128


class FreeSpace:
    """The free registers: gaps in ascending order, and everything from `top` up.

    The gaps are kept in pages that know their widest, so that a search skips most of them.
    """

    def __init__(self) -> None:
        self._top = 0
        self._firsts: list[int] = [0]
        """Each page holds the gaps that start from here up to the next page's."""
        self._starts: list[list[int]] = [[]]
        self._sizes: list[list[int]] = [[]]
        self._widest = [0]
        self._start_of: dict[int, int] = {}
        """The start of the gap that stops at each register."""
        self._stop_of: dict[int, int] = {}

    def take(self, size: int) -> Range:
        for page, widest in enumerate(self._widest):
            if widest >= size:
                at = next(at for at, width in enumerate(self._sizes[page]) if width >= size)
                start = self._starts[page][at]
                stop = self._remove(start)
                if start + size < stop:
                    self._insert(start + size, stop)
                return start, start + size
        self._top += size
        return self._top - size, self._top

    def give_back(self, registers: Range) -> None:
        start, stop = registers
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        if stop in self._stop_of:
            stop = self._remove(stop)
        if stop == self._top:
            self._top = start
        else:
            self._insert(start, stop)

    def _remove(self, start: int) -> int:
        """Remove the gap at `start`, and give its stop."""
        stop = self._stop_of.pop(start)
        del self._start_of[stop]
        page = bisect_right(self._firsts, start) - 1
        at = bisect_right(self._starts[page], start) - 1
        del self._starts[page][at], self._sizes[page][at]
        if page and not self._starts[page]:
            del self._firsts[page], self._starts[page], self._sizes[page], self._widest[page]
        elif stop - start == self._widest[page]:
            self._widest[page] = max(self._sizes[page], default=0)
        return stop

    def _insert(self, start: int, stop: int) -> None:
        self._stop_of[start], self._start_of[stop] = stop, start
        page = bisect_right(self._firsts, start) - 1
        starts, sizes = self._starts[page], self._sizes[page]
        at = bisect_right(starts, start)
        starts.insert(at, start)
        sizes.insert(at, stop - start)
        self._widest[page] = max(self._widest[page], stop - start)
        if len(starts) == 2 * _PAGE:
            self._firsts.insert(page + 1, starts[_PAGE])
            self._starts[page : page + 1] = starts[:_PAGE], starts[_PAGE:]
            self._sizes[page : page + 1] = sizes[:_PAGE], sizes[_PAGE:]
            self._widest[page : page + 1] = max(sizes[:_PAGE]), max(sizes[_PAGE:])
