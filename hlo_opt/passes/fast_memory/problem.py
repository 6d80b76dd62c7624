"""What a policy is given: the lives, and what has been placed ahead of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.hardware import Target
from hlo_opt.analysis.spans import totals
from hlo_opt.analysis.transfers import transfer_of
from hlo_opt.ir import Instruction, Module, Op
from hlo_opt.passes.fast_memory.addresses import Addresses
from hlo_opt.passes.fast_memory.lives import Life, Lives
from hlo_opt.passes.fast_memory.pinned import pin
from hlo_opt.passes.fast_memory.plan import Chunk, Stay, parts_of
from hlo_opt.passes.fast_memory.profile import Profile
from hlo_opt.passes.fast_memory.timeline import Timeline
from hlo_opt.passes.spec import Size

ALIGNMENT = Size(64)


class Limits(NamedTuple):
    """What the device allows. None is no limit."""

    capacity: int
    alignment: int = ALIGNMENT
    prefetches: int | None = None
    evictions: int | None = None
    slices: int = 1


class Problem:
    """The module must have one call site for each computation that its entry runs."""

    def __init__(self, module: Module, target: Target, limits: Limits) -> None:
        self.module = module
        self.timeline = Timeline(module, target)
        self.flow = Dataflow(module)
        self.lives = Lives(self.flow, self.timeline, limits.capacity, limits.alignment)
        self.given = self._transfers_in_flight()
        """The most prefetches, and evictions, that the input has under way at once."""
        self.limits = limits._replace(
            prefetches=_less(limits.prefetches, self.given[0]),
            evictions=_less(limits.evictions, self.given[1]),
        )
        self.pinned, self.reserved = pin(self.lives, limits.capacity, limits.alignment)
        """The offsets of the values that the input has in fast memory, and the parts that they and
        the `resident` stays take, each with its offset."""
        self.resident: list[Stay] = []
        self.ahead: list[Chunk] = []
        """Replacements. A policy may move them and start them earlier, but not leave them out."""

    def open_lives(self) -> list[Life]:
        """Those that are left for the policy."""
        return [life for life in self.lives.of.values() if not life.is_taken]

    def can_transfer(self, stays: Iterable[Stay]) -> bool:
        """Whether the limits allow the kinds of transfer that these need."""
        no_fetch, no_eviction = self.limits.prefetches == 0, self.limits.evictions == 0
        return not any((no_fetch and s.fetches) or (no_eviction and s.eviction) for s in stays)

    def addresses(self, chunks: Iterable[Chunk] = ()) -> Addresses:
        """Fast memory with only the reserved parts and these chunks in it."""
        addresses = Addresses(len(self.timeline), self.limits.capacity)
        for parts, offset in [*self.reserved, *((parts_of(c), c[0].offset) for c in chunks)]:
            addresses.take(parts, offset)
        return addresses

    def profile(self, chunks: Iterable[Chunk]) -> Profile:
        """The same as a count of bytes."""
        groups = [*(parts for parts, _ in self.reserved), *map(parts_of, chunks)]
        loads = (part[1:] for parts in groups for part in parts)
        return Profile(totals(len(self.timeline), loads), self.limits.capacity)

    def demand(self) -> list[int]:
        """The bytes in each slot if every array that may be in fast memory always were."""
        lives = self.lives.of.values()
        loads = ((each.size, each.accesses[0].gap, each.accesses[-1].end) for each in lives)
        return totals(len(self.timeline), loads)

    def _transfers_in_flight(self) -> list[int]:
        most, flying = [0, 0], dict[Instruction, bool]()
        counts = [0, 0]
        for each in self.timeline.slot:
            if movement := transfer_of(each):
                flying[each] = way = not movement.is_prefetch
                counts[way] += 1
                most[way] = max(most[way], counts[way])
            elif flying and each.operands and each.operands[0] in flying:
                way = flying.pop(each.operands[0])
                if each.opcode is Op.ASYNC_UPDATE:
                    flying[each] = way
                else:
                    counts[way] -= 1
        return most


def _less(limit: int | None, used: int) -> int | None:
    return None if limit is None else max(limit - used, 0)
