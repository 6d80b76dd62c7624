"""The same module under other names, and in another order where its order means nothing."""

import random
from operator import attrgetter

import hlo_opt
from hlo_opt.ir import Computation, Metadata, post_order


def disguised(text, seed=0):
    def shuffled(items):
        return rng.sample(list(items), len(items))

    rng = random.Random(seed)
    module = hlo_opt.parse(text)
    module.name = "another"
    fused = module.fused_computations()
    for computation in module.computations:
        computation.is_implied = False
        if not module.is_scheduled or computation in fused:
            starts = shuffled(computation.instructions)
            computation.instructions = post_order(starts, attrgetter("predecessors"))
    module.computations = post_order(shuffled(module.computations), Computation.callees)
    for number, named in enumerate(shuffled([*module.computations, *module.instructions()])):
        named.name = f"n{number}"
    for each in module.instructions():
        each.metadata = Metadata(op_name=each.name)
        each.control_predecessors = tuple(shuffled(each.control_predecessors))
    return hlo_opt.to_text(module)
