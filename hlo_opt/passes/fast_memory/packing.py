"""Giving offsets to stays that fit by their count of bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from hlo_opt.passes.fast_memory.addresses import Addresses
from hlo_opt.passes.fast_memory.plan import Chunk, Stay, chunks_of, parts_of
from hlo_opt.passes.fast_memory.problem import Problem
from hlo_opt.passes.fast_memory.retiming import start_whole


class Packing(NamedTuple):
    stays: list[Stay]
    """Copies of those that found a place."""
    addresses: Addresses
    misfits: list[int]
    """The numbers of the chunks that were left out, or had to start their transfers later."""


def packings(problem: Problem, stays: list[Stay]) -> Iterator[Packing]:
    """One packing after another, until one has everything.

    Each repacking keeps all times and gives new offsets. The most useful chunks go first, then the
    largest from either end of the run, and after that the misfits of the packing before.
    """
    chunks, weights = chunks_of(stays), problem.timeline.weight
    worth = [
        sum(a.seconds * weights[a.slot] for s in chunk for a in s.accesses) for chunk in chunks
    ]
    keys: list[Callable[[int], tuple[float, float]]] = [
        lambda n: (not chunks[n][0].life.is_taken, -worth[n]),
        lambda n: (-chunks[n][0].life.size, -max(stay.end for stay in chunks[n])),
        lambda n: (-chunks[n][0].life.size, min(part.first for part in parts_of(chunks[n]))),
    ]
    order = sorted(range(len(chunks)), key=keys.pop(0))
    while True:
        yield (packing := _pack(problem, chunks, order))
        if not packing.misfits:
            return
        order = (
            sorted(order, key=keys.pop(0)) if keys else list(dict.fromkeys(packing.misfits + order))
        )


def _pack(problem: Problem, chunks: list[Chunk], order: list[int]) -> Packing:
    def is_ahead(number: int) -> bool:
        return chunks[number][0].life.is_taken

    packing = _place_all(problem, chunks, order, Packing([], problem.addresses(), []))
    if sum(stay.life.is_taken for stay in packing.stays) == sum(map(len, problem.ahead)):
        return packing
    # Replacements may not be left out, and they are known to fit as they were first placed.
    ahead = [stay.copy() for chunk in problem.ahead for stay in chunk]
    misfits = list(filter(is_ahead, packing.misfits))
    packing = Packing(ahead, problem.addresses(problem.ahead), misfits)
    wanted = {stay.replaces: stay for chunk in chunks for stay in chunk if stay.replaces}
    for stay in ahead:
        if stay.replaces:
            start_earlier(stay, wanted[stay.replaces].fetches[0].start, packing.addresses)
            stay.fetches[0].rank = wanted[stay.replaces].fetches[0].rank
    return _place_all(problem, chunks, [n for n in order if not is_ahead(n)], packing)


def _place_all(problem: Problem, chunks: list[Chunk], order: list[int], into: Packing) -> Packing:
    addresses = into.addresses
    for number in order:
        chunk = [stay.copy() for stay in chunks[number]]
        offset = addresses.first_fit(parts := parts_of(chunk))
        if offset is None:
            into.misfits.append(number)
            while offset is None and any([_shorten(problem, stay) for stay in chunk]):  # noqa: C419
                offset = addresses.first_fit(parts := parts_of(chunk))
        if offset is not None:
            addresses.take(parts, offset)
            for stay in chunk:
                stay.offset = offset
            into.stays.extend(chunk)
    return into


def _shorten(problem: Problem, stay: Stay) -> bool:
    """Halve the time that its transfers have, and say whether they had any."""
    home, gap_from = stay.life.value.computation, problem.timeline.gap_from
    if stay.fetches and (first := stay.fetches[0]).start < first.done:
        middle = gap_from(home, (first.start + first.done + 1) // 2)
        start_whole(stay, stay.fetches[-1].start if len(stay.fetches) > 1 else middle)
        return True
    needed = max(stay.life.accesses[stay.last].end + 1, stay.life.ready)
    if stay.eviction and stay.eviction.done > needed:
        stay.eviction.done = (stay.eviction.done + needed) // 2
        return True
    return False


def start_earlier(stay: Stay, start: int, addresses: Addresses) -> None:
    """Start the fetch of a stay that has its offset in the gap `start`, if that address is free."""
    fetch = stay.fetches[0]
    parts = [stay.parts()[0]._replace(first=start, last=fetch.start - 1)]
    if start < fetch.start and addresses.is_free(parts, stay.offset):
        addresses.take(parts, stay.offset)
        fetch.start = start
