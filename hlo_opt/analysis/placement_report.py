"""The side report of memory space assignment: where in fast memory each array lies."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from hlo_opt.errors import HloError, Source
from hlo_opt.ir import Index

PASS_NAME = "memory-space-assignment"
"""Its key in `Module.side_reports`."""


class Allocation(NamedTuple):
    """The array at `index` of the instruction that makes it."""

    computation: str
    instruction: str
    index: Index  # type: ignore[assignment]
    offset: int
    bytes: int


class Placement(NamedTuple):
    """The fields are the keys of the JSON. A limit of None is no limit."""

    target: str
    capacity: int
    alignment: int
    max_prefetches: int | None
    max_evictions: int | None
    seconds_before: float
    seconds_after: float
    """Both are the estimates of the pass itself."""
    allocations: list[Allocation]

    def to_json(self) -> str:
        """One allocation a line, so that two reports can be compared."""
        head = json.dumps({**self._asdict(), "allocations": []}, indent=1).removesuffix("]\n}")
        rows = ",".join(f"\n  {json.dumps(each._asdict())}" for each in self.allocations)
        return f"{head}{rows}\n ]\n}}\n"


def read_placement(source: Source) -> Placement:
    """The report in a file that `to_json` wrote, or that is like one."""
    try:
        fields = json.loads(source.text)
        rows = [
            Allocation(**{**row, "index": tuple(row["index"])}) for row in fields["allocations"]
        ]
        placement = Placement(**{**fields, "allocations": rows})
    except json.JSONDecodeError as error:
        raise HloError(f"it is not JSON: {error.msg}", error.pos, source) from None
    except (TypeError, KeyError, ValueError, RecursionError):
        problem = f"it needs the keys {', '.join(Placement._fields)}, and in each allocation"
        raise HloError(f"{problem} {', '.join(Allocation._fields)}", source=source) from None
    limits = [each for each in placement[3:5] if each is not None]
    counts = [
        placement.capacity,
        *limits,
        *(n for r in rows for n in (*r.index, r.offset, r.bytes)),
    ]
    names = [placement.target, *(name for row in rows for name in row[:2])]
    is_sound = all(map(_is_count, counts)) and all(isinstance(name, str) for name in names)
    if not is_sound or not _is_count(placement.alignment) or not placement.alignment:
        problem = "names must be strings, numbers whole and not negative, and the alignment not 0"
        raise HloError(problem, source=source)
    return placement


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0
