"""The custom calls that are notes to the partitioner."""

from __future__ import annotations

from hlo_opt.ir import Instruction

_TARGETS = frozenset(
    """Sharding ShardBarrierFrom ShardBarrierTo xla.sdy.FuncResultSharding xla.sdy.ShardingGroup
    xla.sdy.PropagationBarrier""".split()
)


def only_states_sharding(instruction: Instruction) -> bool:
    """Whether it is such a note. Some claim a side effect, but only so as not to be removed."""
    return instruction.attrs.get("custom_call_target") in _TARGETS
