"""Instructions that make values out of nothing, and those that only hand values on."""

from __future__ import annotations

from hlo_opt.inference.expect import expect, expect_count, expect_same_kind, expect_shape, mismatch
from hlo_opt.inference.shapes import U32
from hlo_opt.inference.site import Site, infers
from hlo_opt.ir import TOKEN, Op, Shape, Type, array_shape, tuple_shape


@infers(Op.PARAMETER, Op.BITCAST, Op.CUSTOM_CALL)
def as_written(site: Site) -> Shape:
    return site.written


@infers(Op.CONSTANT)
def constant(site: Site) -> Shape:
    expect("literal" in site.attrs, "a literal", "none")
    shape: Shape = site.attrs["literal"].shape
    return shape


@infers(Op.PARTITION_ID, Op.REPLICA_ID)
def device_id(site: Site) -> Shape:
    return U32


@infers(Op.IOTA)
def iota(site: Site) -> Shape:
    shape, dimension = site.written_array, site.attrs["iota_dimension"]
    expect(shape.dims, "a result of rank 1 or more", shape)
    expect(0 <= dimension < shape.rank, f"iota_dimension to lie in [0, {shape.rank})", dimension)
    expect(shape.type is not Type.PRED, "a numeric result", shape)
    return shape


@infers(Op.RNG)
def rng(site: Site) -> Shape:
    expect_count(site.operands, 2, "operand")
    shape, (a, b) = site.written_array, site.arrays()
    expect(not a.dims and not b.dims, "scalar operands", [a, b])
    expect_shape(b, a, "operand 1, like operand 0,")
    expect_same_kind([shape, a], "a result and operands")
    if site.attrs["distribution"] == "rng_normal":
        expect(shape.type.is_float, "a floating-point result", shape)
    expect(not shape.type.is_complex, "a real result", shape)
    return shape


@infers(Op.RNG_BIT_GENERATOR)
def rng_bit_generator(site: Site) -> Shape:
    """The result is (state, bits), or the bits alone."""
    shape = site.written
    if shape.is_tuple:
        expect(len(shape.elements) == 2, "a result of the form (state, bits)", shape)
        expect_shape(shape.elements[0], site.operands[0], "the new state")
    return shape


@infers(Op.RNG_GET_AND_UPDATE_STATE)
def rng_state(site: Site) -> Shape:
    return array_shape(Type.U64, [2])


@infers(Op.TUPLE)
def tuple_(site: Site) -> Shape:
    return tuple_shape(site.operands)


@infers(Op.GET_TUPLE_ELEMENT)
def get_tuple_element(site: Site) -> Shape:
    operand = site.operands[0]
    index: int = site.attrs["index"]
    expect(operand.is_tuple, "a tuple as the operand", operand)
    if not 0 <= index < len(operand.elements):
        raise mismatch(f"index to lie in [0, {len(operand.elements)})", index)
    return operand.elements[index]


@infers(Op.AFTER_ALL)
def after_all(site: Site) -> Shape:
    return TOKEN


@infers(Op.COPY, Op.DOMAIN, Op.OPT_BARRIER, Op.ADD_DEPENDENCY)
def first_operand(site: Site) -> Shape:
    return site.operands[0]
