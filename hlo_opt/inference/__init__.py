"""Shape inference: the result that an opcode gives on its operands, or why it gives none.

The reader, the builder and the verifier all go by it. Inferred layouts are XLA's: an elementwise
operation keeps its first operand's, a transpose permutes it, and most others take the default.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo_opt.inference import (  # noqa: F401  (importing a topic registers its rules)
    calls,
    communication,
    elementwise,
    indexing,
    linear_algebra,
    movement,
    reductions,
    sources,
)
from hlo_opt.inference.site import RULES, Site, infer_at, signature_of
from hlo_opt.ir import Attrs, Computation, Opcode, Shape

__all__ = ["RULES", "Site", "infer_at", "infer_shape", "signature_of"]


def infer_shape(
    opcode: Opcode,
    operand_shapes: Sequence[Shape],
    attrs: Attrs,
    callees: Sequence[Computation] = (),
    declared: Shape | None = None,
) -> Shape:
    """The result shape, or an `HloError` without a position if the inputs do not fit the opcode.

    `declared` is the written shape. It supplies what nothing else determines (the sizes of a
    reshape, the type of a convert or dot), and the result need not equal it.
    """
    signatures = [signature_of(callee) for callee in callees]
    return infer_at(Site(opcode, operand_shapes, attrs, signatures, declared))
