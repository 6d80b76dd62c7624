"""Giving offsets to buffers whose lives are known, the way that XLA's heap simulator does."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from math import inf

from hlo_opt.analysis.spans import Span


def masks_of(lives: list[list[Span]]) -> list[int]:
    """A mask for each life, such that two have a bit in common if the lives overlap.

    Of two spans that overlap one holds the other's first tick, so only those ticks need a bit.
    """
    firsts = sorted({first for spans in lives for first, _ in spans})
    masks = []
    for spans in lives:
        mask = 0
        for first, last in spans:
            mask |= (1 << bisect_right(firsts, last)) - (1 << bisect_left(firsts, first))
        masks.append(mask)
    return masks


class Packer:
    """Best fit, largest first and then longest-lived first. The lower result counts."""

    def __init__(self, buffers: list[tuple[int, list[Span]]]) -> None:
        """Each buffer has a size, and its spans in order."""
        self.steps = 0
        # A length of life is the number of allocations and releases that it sees.
        events = sorted(2 * s[end] + end for _, spans in buffers for s in spans for end in (0, 1))
        self._buffers = []
        masks = masks_of([spans for _, spans in buffers])
        for (size, spans), mask in zip(buffers, masks, strict=True):
            born = bisect_left(events, 2 * spans[0][0])
            first = bisect_left(events, 2 * spans[0][1] + 1) - born
            whole = bisect_left(events, 2 * spans[-1][1] + 1) - born
            self._buffers.append((size, mask, first, whole))

    def height(self, bound: float) -> float:
        """The size of the arena. No packing gets below `bound`."""
        height = self._best_fit(sorted(self._buffers, key=lambda b: (-b[0], -b[2])), inf)
        if height > bound:
            height = self._best_fit(sorted(self._buffers, key=lambda b: (-b[3], -b[0])), height)
        return height

    def _best_fit(self, buffers: list[tuple[int, int, int, int]], cutoff: float) -> float:
        # Each range of addresses once, with all its lives: models repeat a few sizes and offsets.
        chunks: list[tuple[int, int, int]] = []
        height = 0
        for size, mask, _, _ in buffers:
            top, offset, tightest = 0, -1, inf
            for low, high, other in chunks:
                if other & mask:
                    if size <= low - top < tightest:
                        offset, tightest = top, low - top
                    if high > top:
                        top = high
            offset = top if offset < 0 else offset
            at = bisect_left(chunks, place := (offset, offset + size))
            if at < len(chunks) and chunks[at][:2] == place:
                mask |= chunks.pop(at)[2]
            chunks.insert(at, (*place, mask))
            self.steps += 20 + len(chunks)
            if (height := max(height, offset + size)) >= cutoff:
                return cutoff
        return height
