"""Cross-program prefetch: one weight stays in fast memory from each run to the next."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from hlo_opt.ir import Computation, Instruction, Op
from hlo_opt.passes.fast_memory.addresses import Part
from hlo_opt.passes.fast_memory.lives import Life, closure
from hlo_opt.passes.fast_memory.plan import Chunk, Transfer, bare_stay
from hlo_opt.passes.fast_memory.problem import Problem

_NEEDED_SHARE = 0.6
"""A weight whose last use comes earlier in the run than this makes room if memory is short."""

_INDEX_FROM = {Op.GATHER: 1, Op.DYNAMIC_SLICE: 1, Op.DYNAMIC_UPDATE_SLICE: 2}
"""The first operand that is an index."""

_Reads = dict[Instruction, list[tuple[Instruction, int]]]
"""Who reads each instruction, and as which operand."""


def keep_a_weight(problem: Problem) -> None:
    """Make the largest entry parameter that looks like a weight, and fits, resident."""
    flow, entry = problem.flow, problem.module.entry
    if problem.limits.prefetches == 0 or problem.lives.residents:
        return
    lives = [problem.lives.of[each] for each in flow.parameters(entry) if each in problem.lives.of]
    addresses, reads_in = problem.addresses(), cache(_reads)
    is_short = max(problem.demand()) > problem.limits.capacity
    for life in sorted(lives, key=lambda life: -life.size):
        if life.value in problem.lives.donated or not _looks_like_a_weight(life, reads_in):
            continue
        if runs := closure(*life.accesses[1:]):
            chunk = list(map(bare_stay, runs))
            parts = _schedule(problem, chunk, is_short)
            if (offset := addresses.first_fit(parts)) is not None:
                for stay in chunk:
                    stay.offset, stay.life.is_taken = offset, True
                problem.reserved.append((parts, offset))
                problem.resident += chunk
                return


def _looks_like_a_weight(life: Life, reads_in: Callable[[Computation], _Reads]) -> bool:
    """It is read, but never as an index or as the left operand of a dot or convolution."""
    waiting = [(use.instruction, use.operand) for use in life.value.uses]
    for reader, number in waiting:  # The list grows meanwhile.
        if reader.opcode is Op.FUSION:
            body = reader.callees[0]
            waiting += reads_in(body).get(body.parameters[number], ())
            continue
        is_left = number == 0 and reader.opcode in (Op.DOT, Op.CONVOLUTION)
        if is_left or number >= _INDEX_FROM.get(reader.opcode, len(reader.operands)):
            return False
    return bool(waiting)


def _reads(computation: Computation) -> _Reads:
    reads: _Reads = {}
    for reader in computation.instructions:
        for number, operand in enumerate(reader.operands):
            reads.setdefault(operand, []).append((reader, number))
    return reads


def _schedule(problem: Problem, chunk: Chunk, is_short: bool) -> list[Part]:
    """Time the transfers of the weight, and give what it takes."""
    timeline, entry = problem.timeline, problem.module.entry
    stay = next(each for each in chunk if each.fetches)
    life, leaving = stay.life, timeline.gaps[entry][-1]
    stay.is_resident = True
    stay.fetches = [Transfer(life.ready, life.accesses[1].gap, 0, rank=-1)]
    freed = stay.end + 1
    refill = max(timeline.gap_ahead(entry, leaving, life.seconds), freed)
    is_early = timeline.elapsed[freed] < _NEEDED_SHARE * timeline.elapsed[leaving]
    if is_short and is_early and refill > freed:
        stay.refill = Transfer(refill, leaving, life.seconds)
        return [Part(0, life.size, 0, stay.end), Part(0, life.size, refill, leaving)]
    return [Part(0, life.size, 0, leaving)]
