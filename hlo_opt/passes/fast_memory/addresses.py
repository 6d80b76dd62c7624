"""Which addresses of fast memory are taken in which slots."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_HOPS = 100
"""A search that has skipped this many taken ranges goes on above all of them."""

_MOST_HOLES = 8


class Part(NamedTuple):
    """`size` bytes, `shift` bytes into a chunk, that are in use from slot `first` to `last`."""

    shift: int
    size: int
    first: int
    last: int


Taken = list[int]
"""The ends of address ranges that do not touch, in order."""


class Addresses:
    """A binary tree over the slots. Node 1 is all of them, and node n has children 2n and 2n+1."""

    def __init__(self, length: int, capacity: int) -> None:
        self.capacity = capacity
        self._leaves = 1 << length.bit_length()
        self._throughout: dict[int, Taken] = {}
        self._sometime: dict[int, Taken] = {}
        """What is taken in the node or below it."""

    def take(self, parts: Sequence[Part], offset: int) -> None:
        for shift, size, first, last in parts:
            low, high = offset + shift, offset + shift + size
            for node in self._nodes(first, last):
                _insert(self._throughout.setdefault(node, []), low, high)
                while node and _insert(self._sometime.setdefault(node, []), low, high):
                    node >>= 1

    def is_free(self, parts: Sequence[Part], offset: int) -> bool:
        obstacles = self._obstacles(parts)
        return _skip(obstacles, offset) == offset

    def first_fit(self, parts: Sequence[Part]) -> int | None:
        """The lowest offset at which all the parts are free."""
        return next((offset for offset, _ in self._holes(parts)), None)

    def best_fit(self, parts: Sequence[Part]) -> int | None:
        """The offset that leaves the least room above it, among the lowest few."""
        holes = zip(self._holes(parts), range(_MOST_HOLES), strict=False)
        return min(((slack, offset) for (offset, slack), _ in holes), default=(0, None))[1]

    def _holes(self, parts: Sequence[Part]) -> Iterator[tuple[int, int]]:
        """Each offset at which the parts fit, with how much higher they could go."""
        obstacles = self._obstacles(parts)
        highest = self.capacity - max(part.shift + part.size for part in parts)
        offset = hops = 0
        while offset <= highest:
            skipped = _skip(obstacles, offset)
            if skipped == offset:
                slack = highest - offset
                for taken, shift, size in obstacles:
                    if (at := bisect_right(taken, offset + shift)) < len(taken):
                        slack = min(slack, taken[at] - offset - shift - size)
                yield offset, slack
                skipped += slack + 1
            offset, hops = skipped, hops + 1
            if hops == _MOST_HOPS:
                offset = max(offset, *(taken[-1] - shift for taken, shift, _ in obstacles))

    def _obstacles(self, parts: Sequence[Part]) -> list[tuple[Taken, int, int]]:
        throughout, sometime = self._throughout, self._sometime
        found = []
        for shift, size, first, last in parts:
            nodes = self._nodes(first, last)
            found += [(sometime[node], shift, size) for node in nodes if node in sometime]
            left, right = first + self._leaves >> 1, last + self._leaves >> 1
            while left:
                if left in throughout:
                    found.append((throughout[left], shift, size))
                if right != left and right in throughout:
                    found.append((throughout[right], shift, size))
                left >>= 1
                right >>= 1
        return found

    def _nodes(self, first: int, last: int) -> list[int]:
        """The fewest nodes that make up these slots."""
        nodes = []
        left, right = first + self._leaves, last + 1 + self._leaves
        while left < right:
            if left & 1:
                nodes.append(left)
            if right & 1:
                nodes.append(right - 1)
            left, right = left + 1 >> 1, right >> 1
        return nodes


def _skip(obstacles: list[tuple[Taken, int, int]], offset: int) -> int:
    """`offset` if it is free, or else a higher one with none free in between."""
    for taken, shift, size in obstacles:
        at = bisect_right(taken, offset + shift)
        if at & 1:
            offset = taken[at] - shift
        elif at < len(taken) and taken[at] < offset + shift + size:
            offset = taken[at + 1] - shift
    return offset


def _insert(taken: Taken, low: int, high: int) -> bool:
    """Add a range, and say whether any of it is new."""
    left, right = bisect_left(taken, low), bisect_right(taken, high)
    ends = [low] * (1 - left % 2) + [high] * (1 - right % 2)
    if taken[left:right] == ends:
        return False
    taken[left:right] = ends
    return True
