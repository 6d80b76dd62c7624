"""Removing the instructions that hand on their operand, and only tell the compiler something."""

from __future__ import annotations

from collections.abc import Callable

from hlo_opt.analysis.sharding_markers import only_states_sharding
from hlo_opt.build import tuple_of
from hlo_opt.ir import Computation, Instruction, Module, Op
from hlo_opt.passes.sweeps.eligibility import results_of, untouchable
from hlo_opt.rewrite import Plan, Sweep

_VIEWS = ("SPMDFullToShardShape", "SPMDShardToFullShape")


def remove_barriers(module: Module) -> bool:
    """Replace each `opt-barrier` by its operand. `cse` may then undo a rematerialization."""
    return _Bypassing(module, lambda x: x.opcode is Op.OPT_BARRIER, keeps_shardings=True).run_all()


def remove_shardings(module: Module) -> bool:
    """Replace each `Sharding` custom call, shard barrier and note of Shardy's by its operand.

    In a module of one partition, the calls that go between whole arrays and shards go too. The
    `sharding=` attributes of other instructions stay.
    """
    views = _VIEWS if module.attrs["num_partitions"] == 1 else ()
    return _Bypassing(
        module, lambda x: only_states_sharding(x) or x.attrs.get("custom_call_target") in views
    ).run_all()


def remove_domains(module: Module) -> bool:
    """Replace each `domain` by its operand. The `sharding=` attributes on either side stay."""
    return _Bypassing(module, lambda x: x.opcode is Op.DOMAIN).run_all()


class _Bypassing(Sweep):
    def __init__(
        self, module: Module, wanted: Callable[[Instruction], bool], keeps_shardings: bool = False
    ) -> None:
        super().__init__(module)
        self._wanted = wanted
        self._keeps_shardings = keeps_shardings

    def hold(self, computation: Computation) -> set[Instruction]:
        calls = {x for x in results_of(self.module, computation) if x.opcode is Op.CUSTOM_CALL}
        return untouchable(self.module, computation) | calls

    def plan(self, instruction: Instruction) -> Plan:
        is_known = len(instruction.operands) == 1 and "unknown" not in instruction.attrs
        return Plan([_operand] if is_known and self._wanted(instruction) else [])

    def fits(self, new: Instruction, old: Instruction) -> bool:
        if not self._keeps_shardings:
            old = old.clone()
            old.attrs = old.attrs.without("sharding")
        return super().fits(new, old)


def _operand(marker: Instruction) -> Instruction:
    """One that puts its operand in a sharding group has no result."""
    is_void = marker.shape.is_tuple and not marker.shape.elements
    return tuple_of([]) if is_void and marker.opcode is Op.CUSTOM_CALL else marker.operands[0]
