"""Letting a transfer do the work of a synchronous copy or slice.

The transfer reads its source and writes its result at any moment between its start and its done.
Both therefore have to keep every ordering that the instruction had, and data edges show only some.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection
from operator import attrgetter

from hlo_opt.analysis.buffers import Buffer
from hlo_opt.ir import Computation, Instruction, Op, Opcode
from hlo_opt.passes.fast_memory.lives import Access, Life, closure
from hlo_opt.passes.fast_memory.plan import Chunk, Stay, Transfer, bare_stay, parts_of
from hlo_opt.passes.fast_memory.problem import Problem
from hlo_opt.passes.fast_memory.timeline import SLOTLESS


def replace_moves(problem: Problem, opcodes: Collection[Opcode]) -> None:
    """Add to `problem.ahead` each instruction with one of `opcodes` that can be replaced."""
    if problem.limits.prefetches != 0:
        _Replacer(problem, opcodes).run()


def candidates(problem: Problem, opcodes: Collection[Opcode]) -> dict[Instruction, Life]:
    """The copies and slices that a transfer could stand in for, given room and time."""
    found: dict[Instruction, Life] = {}
    for move in problem.timeline.slot:
        if move.opcode not in opcodes or not move.shape.is_array:
            continue
        life = problem.lives.of.get(problem.flow.value(move))
        if not life or not _only_moves(move) or life.accesses[-1].user is None:
            continue  # Also if nothing reads it, or if it is returned.
        operands = map(problem.flow.value, move.operands)
        if not any(each.is_fixed for each in life.accesses) and not any(
            each.shape.memory_space or each.buffer is life.value.buffer or each.instruction in found
            for each in operands
        ):
            found[move] = life
    return found


def _only_moves(move: Instruction) -> bool:
    source = move.operands[0].shape
    if move.opcode is Op.COPY:
        return source is move.shape
    return source.is_static and source.type is move.shape.type


def waits_for(instruction: Instruction) -> list[Instruction]:
    """What must be over before an instruction runs. A transfer is over only at its done."""
    return instruction.predecessors


class _Replacer:
    def __init__(self, problem: Problem, opcodes: Collection[Opcode]) -> None:
        self.problem = problem
        self.flow, self.timeline, self.lives = problem.flow, problem.timeline, problem.lives
        self.addresses = problem.addresses()
        self.candidates = candidates(problem, opcodes)
        self.fast = {access for stay in problem.resident for access in stay.accesses}

    def run(self) -> None:
        if not self.candidates:
            return
        self.timeline.overlook(self.candidates)
        homes = {life.value.computation for life in self.candidates.values()}
        for computation in filter(homes.__contains__, self.timeline.gaps):
            self._sweep(computation)

    def _sweep(self, computation: Computation) -> None:
        timeline, first = self.timeline, self.timeline.gaps[computation][0]
        needed, writes = self._needed(computation), self._writes(computation)
        over: dict[Instruction, int] = {}
        for each in computation.instructions:
            if each.opcode in SLOTLESS:
                over[each] = max(map(over.__getitem__, waits_for(each)), default=first)
                continue
            over[each] = timeline.slot[each] + 1
            if each in self.candidates:
                ready = max(*map(over.__getitem__, waits_for(each)), self._vacated(each))
                done = min(needed[each], self._next_write(each, writes))
                if self._replace(each, ready, done):
                    over[each] = done

    def _needed(self, computation: Computation) -> dict[Instruction, int]:
        """The first gap in which something waits for each instruction, however indirectly."""
        gaps = self.timeline.gap
        needed = dict.fromkeys(computation.instructions, self.timeline.gaps[computation][-1])
        for each in reversed(computation.instructions):
            gap = needed[each] if each.opcode in SLOTLESS else gaps[each]
            for earlier in waits_for(each):
                needed[earlier] = min(needed[earlier], gap)
        return needed

    def _writes(self, computation: Computation) -> dict[Buffer, list[int]]:
        """The gaps before the instructions that write each buffer, in order."""
        writes: dict[Buffer, list[int]] = {}
        for each in computation.instructions:
            if each.opcode not in SLOTLESS:
                for value in (*self.flow.defined[each], *self.flow.overwritten.get(each, ())):
                    writes.setdefault(value.buffer, []).append(self.timeline.gap[each])
        return writes

    def _next_write(self, move: Instruction, writes: dict[Buffer, list[int]]) -> int:
        """The gap before the next write to the source or to an index."""
        deadline = len(self.timeline)
        for operand in move.operands:
            gaps = writes.get(self.flow.value(operand).buffer, [])
            if (at := bisect_right(gaps, self.timeline.gap[move])) < len(gaps):
                deadline = min(deadline, gaps[at])
        return deadline

    def _vacated(self, move: Instruction) -> int:
        """The gap after the last read of whatever its result's buffer held before."""
        result = self.flow.value(move)
        values = result.buffer.values
        at = bisect_left(values, result.id, key=attrgetter("id"))
        if not at or values[at - 1].computation is not result.computation:
            return 0
        earlier = values[at - 1]
        return self.lives.last_read.get(earlier, self.lives.made_at(earlier)) + 1

    def _replace(self, move: Instruction, ready: int, done: int) -> bool:
        life, timeline = self.candidates[move], self.timeline
        sources = self._source_accesses(move)
        # An earlier replacement may have fixed one of its accesses, by way of a tie.
        is_free = not any(each.is_fixed for each in life.accesses)
        runs = closure(life.accesses[0]) if is_free else None
        if not runs or ready > done or not self.fast.isdisjoint(sources):
            return False
        is_tight = timeline.elapsed[done] - timeline.elapsed[ready] < life.seconds
        if is_tight and not all(each.is_fixed for each in sources if each.number == 0):
            return False  # Nothing would hide it, and its source could no longer be in fast memory.
        chunk = list(map(bare_stay, runs))
        accesses = {access for stay in chunk for access in stay.accesses}
        if not (accesses.isdisjoint(sources) and self._pays(chunk, life)):
            return False
        stay = chunk[0]
        stay.replaces, stay.ready = move, ready
        cover = max(timeline.gap_ahead(life.value.computation, done, life.seconds), ready)
        for start in dict.fromkeys((cover, done)):
            stay.fetches = [Transfer(start, done, life.seconds)]
            if self._place(chunk):
                self._take_over(stay, sources)
                self.fast |= accesses
                return True
        return False

    def _source_accesses(self, move: Instruction) -> list[Access]:
        """What has to be in slow memory: each operand as it is made, and as `move` reads it."""
        found = []
        for operand in move.operands:
            if life := self.lives.of.get(self.flow.value(operand)):
                at = bisect_left(life.accesses, self.timeline.slot[move], key=attrgetter("slot"))
                found += [life.accesses[0], life.accesses[at]]
        return found

    def _pays(self, chunk: Chunk, life: Life) -> bool:
        """Whether it saves more than the transfers cost that those in its buffer then need."""
        weights, speed_up = self.timeline.weight, self.timeline.speed_up
        touched = sum(a.seconds * weights[a.slot] for stay in chunk for a in stay.accesses)
        moved = sum(s.life.seconds * s.life.weight for s in chunk if s.fetches or s.eviction)
        saved = max(touched * (1 - 1 / speed_up), life.seconds * life.weight)
        return moved <= saved and self.problem.can_transfer(chunk)

    def _place(self, chunk: Chunk) -> bool:
        parts = parts_of(chunk)
        if (offset := self.addresses.first_fit(parts)) is None:
            return False
        self.addresses.take(parts, offset)
        for stay in chunk:
            stay.offset, stay.life.is_taken = offset, True
        self.problem.ahead.append(chunk)
        return True

    def _take_over(self, stay: Stay, sources: list[Access]) -> None:
        """The instruction's slot is empty from now on."""
        definition = stay.life.accesses[0]
        self.timeline.slow[definition.slot] = definition.seconds = 0
        for access in sources:
            access.fix()
            if access.number:
                access.seconds = 0
