"""Annotate the schedule with the registers, tokens and waits of a machine without interlocks.

Instructions in pipes are waited for by distance, and sends and systolic multiplies by token. Waits
that do not fit on an instruction go on syncs before it. The result is plain HLO with the same
values, but its order carries its meaning, so no pass that reorders may follow. `hlo-opt simulate`
checks it.
"""

from __future__ import annotations

from typing import Annotated, Literal

from hlo_opt.analysis import swsb
from hlo_opt.analysis.calls import control_computations
from hlo_opt.analysis.cost import known_trip_count
from hlo_opt.analysis.synchronization import TOKENS, synchronizing_pass
from hlo_opt.errors import HloError
from hlo_opt.ir import TOKEN, Attrs, Computation, FrozenDict, Instruction, Module, Op
from hlo_opt.passes.calls.unshare import unshare_control_flow
from hlo_opt.passes.control_flow.trips import trip_count
from hlo_opt.passes.scoreboard.encoding import Line
from hlo_opt.passes.scoreboard.flow import find_waits
from hlo_opt.passes.scoreboard.program import Program, Step, ranges_of
from hlo_opt.passes.scoreboard.registers import allocate
from hlo_opt.passes.scoreboard.replay import is_ever_slower, sample_runs
from hlo_opt.passes.scoreboard.waits import Planner, Waits, wait_after
from hlo_opt.passes.spec import between

Policy = Literal["tuned", "original", "serial"]

_GUESSED_TRIPS = 2
_MOST_ON_A_CHANNEL = 1000
"""Their text grows with the square of their number."""


def run(
    module: Module,
    *,
    tokens: Annotated[int, "How many tokens the machine has", between(1, swsb.MAX_TOKENS)] = 32,
    pvc_war_wa: Annotated[bool, "Work around Ponte Vecchio's write-after-read bug"] = True,
    policy: Annotated[
        Policy, "Waits chosen by estimated time, by nGEN's rules, or after every instruction"
    ] = "tuned",
) -> bool:
    if synchronizing_pass(module):
        return False
    _annotate(module, *plan(module, tokens, pvc_war_wa, policy))
    _make_host_transfers_identical(module)
    header = module.attrs["frontend_attributes"] | {TOKENS: str(tokens)}
    module.attrs = module.attrs.replace(frontend_attributes=header)
    module.is_scheduled = True
    return True


def plan(
    module: Module, tokens: int, workaround: bool, policy: Policy
) -> tuple[Program, dict[Step, Waits]]:
    """Prepare `module`, and decide on its registers and waits."""
    is_allocated = any(
        swsb.REGISTERS in each.attrs["frontend_attributes"] for each in module.instructions()
    )
    unshare_control_flow(module)
    # The copies that the program adds would hide the counters.
    trips = {each: _trips(each) for each in module.instructions() if each.opcode is Op.WHILE}
    program = Program(module, is_allocated)
    if not is_allocated:
        allocate(program.steps)
    if policy == "serial":
        return program, {step: wait_after(step, tokens - 1) for step in program.steps}
    for step in program.steps:
        step.bind()
    waits = find_waits(program, Planner(tokens, workaround, tuned=policy == "tuned"))
    if policy == "tuned" and (runs := sample_runs(program, trips)):
        original = find_waits(program, Planner(tokens, workaround, tuned=False))
        if is_ever_slower(waits, original, runs):
            return program, original
    return program, waits


def _trips(loop: Instruction) -> int:
    """How often a loop goes round, by its counter or its annotation; or else a guess."""
    counts = trip_count(loop, most_steps=0), known_trip_count(loop), _GUESSED_TRIPS
    return next(count for count in counts if count is not None)


def _annotate(module: Module, program: Program, plans: dict[Step, Waits]) -> None:
    before: dict[Instruction | Computation, list[Instruction]] = {}
    after: dict[Instruction | Computation, list[Instruction]] = {}
    carried: dict[Instruction | Computation, str] = {}
    for step, waits in plans.items():
        lines = waits.before
        if step.unit:
            carried[step.anchor] = waits.own.waits(waits.token)
        elif any(waits.own):
            lines = [*lines, waits.own]
        if lines:
            before[step.anchor] = _inserted(module, step.anchor, lines)
        if waits.after:
            after[step.anchor] = _inserted(module, step.anchor, [waits.after])
    for instruction, arrays in program.definitions.items():
        registers = swsb.format_ranges(ranges_of(arrays)) * any(arrays)
        marks = {swsb.WAITS: carried.get(instruction, ""), swsb.REGISTERS: registers}
        instruction.attrs = _marked(instruction.attrs, marks)
    for computation in control_computations(module):
        instructions = []
        for each in computation.instructions:
            instructions += [*before.get(each, ()), each, *after.get(each, ())]
        computation.instructions = instructions + before.get(computation, [])


def _make_host_transfers_identical(module: Module) -> None:
    """Give the transfers of each host channel one text; see `swsb.annotation`."""
    channels: dict[int, list[Instruction]] = {}
    for each in module.instructions():
        if (each.opcode is Op.SEND or each.opcode is Op.RECV) and each.attrs["is_host_transfer"]:
            channels.setdefault(each.attrs["channel_id"], []).append(each)
    for channel, transfers in channels.items():
        if len(transfers) > _MOST_ON_A_CHANNEL:
            message = f"channel {channel} has more than the limit of {_MOST_ON_A_CHANNEL:,}"
            raise HloError(f"{message} host transfers", transfers[0].position)
        if len(transfers) > 1:
            marks = {}
            for key in (swsb.WAITS, swsb.REGISTERS):
                rows = [(each.name, swsb.annotation(each, key)) for each in transfers]
                marks[key] = "; ".join(f"{name}: {text}" for name, text in rows if text)
            for each in transfers:
                each.attrs = _marked(each.attrs, marks)


def _inserted(
    module: Module, anchor: Instruction | Computation, lines: list[Line]
) -> list[Instruction]:
    """The syncs and moves that serve `anchor`, named after it."""
    position = (anchor.root if isinstance(anchor, Computation) else anchor).position
    instructions = []
    counts = {"sync": 0, "mov": 0}
    for line in lines:
        kind = "mov" if line.move else "sync"
        name = module.fresh_name(f"{anchor.name}.{kind}{counts[kind]}")
        counts[kind] += 1
        attrs = _marked(Attrs(), {swsb.WAITS: line.waits(), swsb.OPERATION: line.operation()})
        instructions.append(
            Instruction(Op.AFTER_ALL, TOKEN, [], attrs, name=name, position=position)
        )
    return instructions


def _marked(attrs: Attrs, marks: dict[str, str]) -> Attrs:
    """`attrs` with these frontend attributes; an empty one is left out."""
    merged = {**attrs["frontend_attributes"], **marks}
    kept = FrozenDict({key: text for key, text in merged.items() if text or key not in marks})
    return attrs.replace(frontend_attributes=kept)
