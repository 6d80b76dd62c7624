"""Passes that move reshapes and slices, or give them a canonical form."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass("reshape-mover", "shapes.reshapes", "Reshape and transpose after elementwise operations."),
    Pass("slice-sinker", "shapes.slices", "Do one operation before slicing, not many after."),
    Pass(
        "broadcast_canonicalizer",
        "shapes.canonical:sort_broadcasts",
        "Sort the dimensions of broadcasts.",
    ),
    Pass(
        "dynamic-index-splitter",
        "shapes.canonical:split_indices",
        "Give dynamic slices and updates scalar start indices.",
    ),
    Pass(
        "dynamic-dimension-simplifier",
        "shapes.canonical:simplify_sizes",
        "Simplify the reshapes, slices and concatenations that carry sizes.",
    ),
    Pass(
        "reshape-decomposer",
        "shapes.layouts:decompose_reshapes",
        "Write each reshape as a bitcast and copies.",
    ),
    Pass(
        "reduce-decomposer",
        "shapes.layouts:decompose_reductions",
        "Leave the changes of layout in a reduce to copies.",
    ),
    Pass(
        "sub-byte-size-setter",
        "shapes.packing",
        "Mark the layouts of types narrower than a byte as packed.",
        drops=("layouts",),
    ),
)
