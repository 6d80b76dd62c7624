"""Stretches of a schedule, and the bytes that are held through them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
"""The first and the last of some moments."""


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same moments as spans that do not touch, in order."""
    union: list[Span] = []
    for first, last in sorted(spans):
        if union and first <= union[-1][1] + 1:
            union[-1] = union[-1][0], max(last, union[-1][1])
        else:
            union.append((first, last))
    return union


def totals(length: int, loads: Iterable[tuple[int, int, int]]) -> list[int]:
    """For each moment, the sum of the sizes of the (size, first, last) that cover it."""
    steps = [0] * (length + 1)
    for size, first, last in loads:
        steps[first] += size
        steps[last + 1] -= size
    return list(accumulate(steps[:-1]))


def aligned(size: int, alignment: int) -> int:
    return size + -size % alignment
