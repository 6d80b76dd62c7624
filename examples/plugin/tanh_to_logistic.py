"""Write tanh(x) as 2 * logistic(2 * x) - 1, for a device that has only the one function."""

from hlo_opt import Instruction, Module, Op, apply_rules, build, rule
from hlo_opt.passes import Pass


def run(module: Module, *, min_size: int = 1) -> bool:
    @rule(Op.TANH)
    def expand(tanh: Instruction) -> Instruction | None:
        if tanh.shape.size < min_size:
            return None
        [x] = tanh.operands
        one = build.make(Op.BROADCAST, build.scalar(x.shape.type, 1), shape=x.shape)
        half = build.make(Op.LOGISTIC, build.make(Op.ADD, x, x))
        return build.make(Op.SUBTRACT, build.make(Op.ADD, half, half), one)

    return apply_rules(module, [expand])


PASSES = [Pass("tanh-to-logistic", run, "Write tanh in terms of logistic.", rounds=True)]
