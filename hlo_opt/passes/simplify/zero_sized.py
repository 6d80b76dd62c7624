"""Replace each array without elements by a constant, so that what computed it can go.

Parameters stay, but are no longer read. Whatever has an effect or a control edge stays too.
"""

from __future__ import annotations

from hlo_opt.build import constant
from hlo_opt.ir import ASYNC_OPS, Instruction, Literal, Module, Op
from hlo_opt.rewrite import Plan, Sweep


def _empty_constant(x: Instruction) -> Instruction:
    new = constant(Literal(x.shape.plain, b""))
    new.shape = x.shape
    return new


def _is_empty(x: Instruction) -> bool:
    return x.shape.is_array and x.shape.is_static and not x.shape.size


class _Emptying(Sweep):
    def plan(self, instruction: Instruction) -> Plan:
        opcode = instruction.opcode
        stays = opcode is Op.CONSTANT or opcode in ASYNC_OPS or self.effects.of(instruction)
        return Plan([_empty_constant] if _is_empty(instruction) and not stays else [])


def run(module: Module) -> bool:
    changed = _Emptying(module).run_all()
    for computation in module.unfused_computations():
        unread = {x for x in computation.parameters if _is_empty(x) and "sharding" not in x.attrs}
        if not unread:
            continue
        users = computation.users()
        new = {
            x: _empty_constant(x).stands_for(x)
            for x in computation.parameters
            if x in unread and users[x]
        }
        for each in new.values():
            each.name = module.fresh_name("constant")
        computation.replace_uses(new)
        computation.instructions[:0] = new.values()
        changed |= bool(new)
    return changed
