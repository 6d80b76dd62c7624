"""Which addresses of fast memory are taken in which slots."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

_MOST_HOPS = 100
"""A search that has skipped this many taken ranges goes on above all of them."""

_MOST_HOLES = 8
"""How many holes best fit chooses among."""


class Part(NamedTuple):
    """`size` bytes, `shift` bytes into a chunk, that are in use from slot `first` to `last`."""

    shift: int
    size: int
    first: int
    last: int


Taken = list[int]
"""The ends of address ranges that do not touch, in order."""

Obstacles = list[tuple[Taken, int, int]]
"""Ranges to keep clear of, each with the shift and the size of the part that meets them."""


class Addresses:
    """A binary tree over the slots. Node 1 is all of them, and node n has children 2n and 2n+1."""

    def __init__(self, length: int, capacity: int) -> None:
        self.capacity = capacity
        self._leaves = 1 << length.bit_length()
        self._throughout = defaultdict[int, Taken](list)
        """What is taken in all the slots of a node."""
        self._sometime = defaultdict[int, Taken](list)
        """What is taken in the node or below it."""

    def take(self, parts: Sequence[Part], offset: int) -> None:
        for shift, size, first, last in parts:
            low, high = offset + shift, offset + shift + size
            for node in self._nodes(first, last):
                _insert(self._throughout[node], low, high)
                while node and _insert(self._sometime[node], low, high):
                    node >>= 1

    def is_free(self, parts: Sequence[Part], offset: int) -> bool:
        obstacles = self._obstacles(parts)
        return _skip(obstacles, offset) == offset

    def first_fit(self, parts: Sequence[Part]) -> int | None:
        """The lowest offset at which all the parts are free."""
        return next(_free_offsets(self._obstacles(parts), self._highest(parts)), None)

    def best_fit(self, parts: Sequence[Part]) -> int | None:
        """The offset that leaves the least room above it, among the lowest few."""
        obstacles, highest = self._obstacles(parts), self._highest(parts)
        offsets = islice(_free_offsets(obstacles, highest), _MOST_HOLES)
        return min(offsets, key=lambda at: _hole_end(obstacles, at, highest) - at, default=None)

    def _highest(self, parts: Sequence[Part]) -> int:
        return self.capacity - max([shift + size for shift, size, _, _ in parts])

    def _obstacles(self, parts: Sequence[Part]) -> Obstacles:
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


def _free_offsets(obstacles: Obstacles, highest: int) -> Iterator[int]:
    """The lowest offset of each hole."""
    offset = hops = 0
    while offset <= highest:
        skipped = _skip(obstacles, offset)
        if skipped == offset:
            yield offset
            skipped = _hole_end(obstacles, offset, highest) + 1
        offset, hops = skipped, hops + 1
        if hops == _MOST_HOPS:
            offset = max(offset, *(taken[-1] - shift for taken, shift, _ in obstacles))


def _hole_end(obstacles: Obstacles, offset: int, highest: int) -> int:
    """How high the parts could slide from a free offset."""
    for taken, shift, size in obstacles:
        if (at := bisect_right(taken, offset + shift)) < len(taken):
            highest = min(highest, taken[at] - shift - size)
    return highest


def _skip(obstacles: Obstacles, offset: int) -> int:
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
    left = bisect_right(taken, low)
    if left & 1 and taken[left] >= high:
        return False
    if left and taken[left - 1] == low:
        left -= 1
    # An end that falls into a range, or touches one, is an end no longer.
    right = bisect_right(taken, high, left)
    taken[left:right] = (low, high)[left & 1 : 2 - (right & 1)]
    return True
