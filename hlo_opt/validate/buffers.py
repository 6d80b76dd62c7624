"""From copy insertion on, a module has to run with shared buffers, and the simulator says so.

Before that it has value semantics. The one fault then is a fusion that races with itself, since no
copy outside it could help.
"""

from __future__ import annotations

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
    for number in range(_RUNS):
        try:
            seed = number and change.seed + number
            report = simulate(change.after, seed=seed, values=False, max_trips=_TRIPS)
        except HloError as error:
            return [Finding(_ASPECT, False, error.message)]
        if report.hazard:
            raise _difference(change.after, report.hazard)
        if change.after.is_scheduled and not report.counts["guessed_choices"]:
            break
    return [Finding(_ASPECT, True, f"no hazard in {number + 1} simulated run{'s' * (number > 0)}")]


def _check_fusions(change: Change) -> list[Finding]:
    fusions = _fusions(change.after)
    faulty = {mark for each in _fusions(change.before) if _hazard(each) for mark in each.lineage}
    for fusion in fusions:
        if faulty.isdisjoint(fusion.lineage) and (hazard := _hazard(fusion)):
            raise _difference(change.after, hazard)
    return [Finding(_ASPECT, True, "no new fusion races with itself")] if fusions else []


def _fusions(module: Module) -> list[Instruction]:
    return [each for each in module.instructions() if each.opcode is Op.FUSION]


def _hazard(fusion: Instruction) -> Hazard | None:
    try:
        check_alone(fusion)
    except Hazard as hazard:
        return hazard
    return None


def _difference(module: Module, hazard: Hazard) -> Difference:
    text = Report(module, "buffers", hazard).describe_hazard()
    return Difference(text, next(iter(hazard.instructions.values())).position)
