"""From copy insertion on, a module has to run with shared buffers, and the simulator says so.

Before that it has value semantics. The one fault then is a fusion that races with itself, since no
copy outside it could help.
"""

from __future__ import annotations

from typing import Any

from hlo_opt.errors import HloError
from hlo_opt.ir import Instruction, Module, Op
from hlo_opt.simulate import Hazard, Report, machine_for, simulate
from hlo_opt.simulate.buffers import check_alone
from hlo_opt.validate.change import Change, Difference, Finding

_ASPECT = "buffers"
_TRIPS = 3
"""Enough for what one iteration leaves behind to be read by the next."""

_RUNS = 4
"""Each with other branches and, if there is no schedule, another order."""


def check(change: Change) -> list[Finding]:
    if "copy-insertion" not in (*change.earlier, change.pass_name):
        return _check_fusions(change)
    if machine_for(change.after) != "buffers":
        return []
    try:
        runs = runs_of(change.after, change.seed)
    except HloError as error:
        return [Finding(_ASPECT, False, error.message)]
    if hazard := runs[-1].hazard:
        raise difference_for(change.after, hazard)
    return [
        Finding(_ASPECT, True, f"no hazard in {len(runs)} simulated run{'s' * (len(runs) > 1)}")
    ]


def runs_of(module: Module, seed: int, **settings: Any) -> list[Report]:
    """Short runs without values, up to the first that has a hazard."""
    runs: list[Report] = []
    for number in range(_RUNS):
        own = number and seed + number
        runs.append(simulate(module, seed=own, values=False, max_trips=_TRIPS, **settings))
        if runs[-1].hazard or (module.is_scheduled and not runs[-1].counts["guessed_choices"]):
            break
    return runs


def _check_fusions(change: Change) -> list[Finding]:
    fusions = _fusions(change.after)
    faulty = {mark for each in _fusions(change.before) if _hazard(each) for mark in each.lineage}
    for fusion in fusions:
        if faulty.isdisjoint(fusion.lineage) and (hazard := _hazard(fusion)):
            raise difference_for(change.after, hazard)
    return [Finding(_ASPECT, True, "no new fusion races with itself")] if fusions else []


def _fusions(module: Module) -> list[Instruction]:
    return [each for each in module.instructions() if each.opcode is Op.FUSION]


def _hazard(fusion: Instruction) -> Hazard | None:
    try:
        check_alone(fusion)
    except Hazard as hazard:
        return hazard
    return None


def difference_for(module: Module, hazard: Hazard) -> Difference:
    text = Report(module, "buffers", hazard).describe_hazard()
    return Difference(text, next(iter(hazard.instructions.values())).position)
