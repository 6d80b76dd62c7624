"""Passes that choose where constants, parameters and results stand."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass(
        "hlo-constant-splitter",
        "placement.constants:split_constants",
        "Give each reader of a constant its own.",
    ),
    Pass(
        "fusion_constant_sinking",
        "placement.constants:sink_into_fusions",
        "Move scalar constants into the fusions that read them.",
    ),
    Pass(
        "instruction-hoister",
        "placement.hoist",
        "Schedule parameters, constants and bitcasts early.",
        needs="a schedule",
    ),
    Pass(
        "optimize_input_output_buffer_alias",
        "placement.aliasing",
        "Let results reuse the buffers of parameters of the same size.",
    ),
)
