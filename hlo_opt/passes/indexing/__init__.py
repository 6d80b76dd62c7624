"""Canonical forms of gathers and scatters."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass(
        "gather_simplifier",
        "indexing.canonical:simplify_gathers",
        "Give each gather a matrix of indices and whole-rank slices.",
    ),
    Pass(
        "scatter_simplifier",
        "indexing.canonical:simplify_scatters",
        "Give each scatter a matrix of indices and whole-rank windows.",
    ),
    Pass(
        "batched_gather_scatter_normalizer",
        "indexing.canonical:remove_batching",
        "Turn the batching dimensions of gathers and scatters into indices.",
    ),
    Pass(
        "gather_expander",
        "indexing.trivial",
        "Replace trivial gathers by dynamic slices and broadcasts.",
    ),
)
