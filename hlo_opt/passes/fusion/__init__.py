"""Fusion, and the copies that make shared buffers safe."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass(
        "fusion",
        "fusion.priority",
        "Fuse producers into their consumers, by estimated gain.",
        aliases=("priority-fusion",),
    ),
    Pass(
        "multi-output-fusion",
        "fusion.multi_output",
        "Merge siblings, producers with consumers, and updates of different arrays.",
    ),
    Pass(
        "copy-insertion",
        "fusion.copy_insertion",
        "Add the copies that shared buffers need, and remove the others.",
    ),
)
