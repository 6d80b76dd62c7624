"""Placing arrays in fast memory."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass(
        "memory-space-assignment",
        "fast_memory.assignment",
        "Place arrays in fast memory, with asynchronous transfers to and from it.",
        needs="a schedule",
    ),
    Pass(
        "memory-space-propagation",
        "fast_memory.propagation",
        "Carry the memory spaces of operands and results into fusions.",
        keeps_order=True,
    ),
    Pass(
        "compile",
        "fast_memory.pipeline",
        "Simplify, fuse, insert copies, schedule, and place arrays in fast memory.",
        is_pipeline=True,
    ),
)
