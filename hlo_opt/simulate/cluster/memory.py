"""The buffers that the cores share, and who may see each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeVar

from hlo_opt.analysis.forwarding import RESULT_AT
from hlo_opt.ir import DONE_OF, Index, Instruction
from hlo_opt.simulate.walk import Array, Held, View, data_of, part_of

Thing = TypeVar("Thing")


@dataclass(slots=True)
class Later:
    """The `data` of a view of a buffer that another core may not have written yet."""

    get: Callable[[], Any]


def now(data: Any) -> Any:
    """`data` as it is by now."""
    while type(data) is Later:
        data = data.get()
    return tuple(map(now, data)) if type(data) is tuple else data


@dataclass(eq=False, slots=True)
class Write:
    """One execution of a kernel or transfer: the `state` of the arrays that it makes."""

    instruction: Instruction
    by_dma: bool
    unpublished: int
    """How many of its writers have yet to reach a barrier after their fence or finish."""
    is_private: bool = False
    """Whether one core ran all of it, for itself."""
    is_fenced: bool = False
    done_at: int = 0
    end: Write | None = None
    """For the start of a transfer, its done, once that has run."""

    def is_still_filling(self, array: Array) -> bool:
        """Whether this is a start, and `array` its result, which only its done can publish."""
        opcode = self.instruction.opcode
        if opcode not in DONE_OF or (self.end and not self.end.unpublished):
            return False
        return opcode not in RESULT_AT or array.index[0] == RESULT_AT[opcode]


@dataclass(eq=False, slots=True)
class Output(Write):
    """The one buffer into which all cores of a forall write."""

    is_written: bool = False
    data: Any = None
    windows: dict[tuple[int, ...], dict[tuple[int, ...], int]] = field(default_factory=dict)
    """The core that wrote at each start, sorted into a grid with cells of one window's size."""

    def view(self) -> View:
        array = Array(self.instruction, (), self.instruction.shape)
        array.state = self
        return View(array, Later(lambda: self.data))

    def claim(self, starts: Sequence[int], core: int) -> int | None:
        """Note that `core` writes the window at `starts`; give another core that it overlaps."""
        dims, sizes = self.instruction.shape.dims, self.instruction.operands[1].shape.dims
        if not all(sizes):
            return None
        corner = tuple(max(0, min(s, d - n)) for s, d, n in zip(starts, dims, sizes, strict=True))
        cell = tuple(start // size for start, size in zip(corner, sizes, strict=True))
        reach = [
            range(max(at - (size > 1), 0), min(at + (size > 1), (dim - size) // size) + 1)
            for at, size, dim in zip(cell, sizes, dims, strict=True)
        ]
        for near in product(*reach):
            for other, writer in self.windows.get(near, {}).items():
                gaps = zip(corner, other, sizes, strict=True)
                if writer != core and all(abs(a - b) < size for a, b, size in gaps):
                    return writer
        self.windows.setdefault(cell, {})[corner] = core
        return None


@dataclass(eq=False, slots=True)
class Site:
    """What the peers of one execution name: the `state` of their arrays."""

    first: Instruction
    """The peer or the writer, whichever came first."""
    write: Write | None = None
    result: Held = ()

    def data_at(self, index: Index) -> Later:
        return Later(lambda: self.write and data_of(part_of(self.result, index)))


@dataclass(eq=False, slots=True)
class Visit:
    """One execution of a call, loop or branch, on both sides. Each table goes by `by_dma`."""

    last_write: dict[bool, Write] = field(default_factory=dict)
    """The last of that side's writes in it."""
    follower: dict[bool, tuple[Instruction, str]] = field(default_factory=dict)
    """What that side has run since, behind a control edge out of it, and on which core."""


def write_of(array: Array) -> Write | None:
    """The write behind an array that has a `state`; None if it is yet to be made."""
    state: Write | Site = array.state
    return state.write if isinstance(state, Site) else state


class Meetings:
    """Pairs the n-th time that one core comes to a place with the n-th time of the others."""

    def __init__(self) -> None:
        self._visits: Counter[Hashable] = Counter()
        self._open: dict[Hashable, list[Any]] = {}

    def meet(self, core: int, place: Hashable, parties: int, make: Callable[[], Thing]) -> Thing:
        """What the first of the `parties` to come made. It is forgotten once all have come."""
        self._visits[core, place] = count = self._visits.get((core, place), 0) + 1
        entry = self._open.pop((place, count), None) or [make(), parties]
        entry[1] -= 1
        if entry[1]:
            self._open[place, count] = entry
        thing: Thing = entry[0]
        return thing
