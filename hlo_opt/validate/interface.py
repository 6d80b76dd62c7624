"""The promises that are not values: the entry's signature, aliasing, shardings, being scheduled."""

from __future__ import annotations

from hlo_opt.errors import NOWHERE
from hlo_opt.validate.change import Change, Difference, Finding


def check(change: Change) -> list[Finding]:
    before, after = change.before, change.after
    entry = after.entry.position
    old, new = ([*each.entry.parameters, each.entry.root] for each in (before, after))
    if [each.shape.plain for each in old] != [each.shape.plain for each in new]:
        raise Difference("the entry's parameters or result have other shapes", entry)
    layout = "entry_computation_layout"
    aliases = set(before.attrs["input_output_alias"])
    broken = {
        "layouts": before.attrs[layout] != after.attrs[layout] and f"{layout} is another",
        "aliasing": not aliases.issubset(after.attrs["input_output_alias"])
        and "an input_output_alias is gone",
        "schedule": before.is_scheduled and not after.is_scheduled and "the schedule is gone",
    }
    for aspect, problem in broken.items():
        if problem and aspect not in change.drops:
            raise Difference(problem, NOWHERE)
    if "shardings" not in change.drops:
        _check_shardings(change)
    kept = [each for each in ("signature", *broken, "shardings") if each not in change.drops]
    return [Finding("interface", True, ", ".join(kept))]


def _check_shardings(change: Change) -> None:
    for computation in change.lineage.old_computations:
        for old in computation.instructions:
            if "sharding" in old.attrs:
                for new in change.lineage.heirs(old):
                    is_same = (new.name, new.opcode, new.shape) == (old.name, old.opcode, old.shape)
                    if is_same and new.attrs["sharding"] != old.attrs["sharding"]:
                        raise Difference(f"'{old.name}' no longer has its sharding", old.position)
