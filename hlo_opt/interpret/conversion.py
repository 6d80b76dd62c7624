"""Changing the element type, by value or by bits."""

from __future__ import annotations

from functools import partial

import numpy as np

from hlo_opt.interpret.errors import CannotRun
from hlo_opt.interpret.machine import Kernel, Machine, kernel
from hlo_opt.interpret.values import Array, bits_of, dtype_of, working_dtype
from hlo_opt.ir import ElementType, Instruction, Op, Type


def convert(array: Array, kind: ElementType) -> Array:
    """XLA's `convert`: floats round to nearest even, and saturate into integers; integers wrap."""
    dtype = dtype_of(kind)
    if array.dtype == dtype:
        return array
    array = widen(array)
    if kind is Type.PRED:
        return np.not_equal(array, 0)
    if array.dtype.kind == "c" and not kind.is_complex:
        array = array.real
    if kind.is_integer and array.dtype.kind == "f":
        array = _saturate(array, kind)
    elif kind.is_float and kind.bits < 32 and array.dtype != np.float32:
        array = _round_to_odd(array.astype(np.float64))
    return array.astype(working_dtype(kind), copy=False).astype(dtype, copy=False)


def widen(array: Array) -> Array:
    """The same values in a type that numpy computes in quickly."""
    if array.dtype.isbuiltin != 2 and array.dtype != np.float16:  # 2: from ml_dtypes
        return array
    name = array.dtype.name
    return array.astype(np.float32 if "float" in name else np.uint8 if "u" in name else np.int8)


def as_double(x: Array) -> Array:
    """A contiguous array in double precision, on which numpy always takes the same path."""
    x = widen(x)
    return np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64, order="C")


def round_result(array: Array, kind: ElementType) -> Array:
    """Round a wider result. A narrow float goes by way of f32, as it does on devices."""
    if kind.is_float and array.dtype == np.float64:
        array = array.astype(working_dtype(kind), copy=False)
    return convert(array, kind)


def _saturate(array: Array, kind: ElementType) -> Array:
    least, greatest = kind.range
    too_high = array >= float(greatest + 1)
    inside = np.where(too_high | np.isnan(array), 0, np.maximum(array, float(least)))
    dtype = working_dtype(kind)
    return np.where(too_high, dtype.type(greatest), inside.astype(dtype))


def _round_to_odd(array: Array) -> Array:
    """f64 to f32 such that rounding again, to a narrower type, is the same as rounding once."""
    near = array.astype(np.float32)
    inexact = (near != array) & ~np.isnan(array)
    truncated = bits_of(near) - (np.abs(near) > np.abs(array))
    return np.asarray(truncated | inexact).view(np.float32)


@kernel(Op.CONVERT)
def _convert(instruction: Instruction, _: Machine) -> Kernel:
    return partial(convert, kind=instruction.shape.type)


def reinterpret(array: Array, source: ElementType, target: ElementType) -> Array:
    """The same bits as other elements, low bits first. Flat if the widths differ."""
    if source is target:
        return array
    old, new = (8 if kind is Type.PRED else kind.bits for kind in (source, target))
    dtype = dtype_of(target)
    if old == new:
        return bits_of(array) != 0 if target is Type.PRED else np.asarray(array).view(dtype)
    if array.size * old % new:
        raise CannotRun(f"the bits of this {source} array do not divide into {target} elements")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if old < 8 or new < 8:
        bits = np.unpackbits(raw[:, None], axis=1, count=min(old, 8), bitorder="little")
        raw = np.packbits(bits.reshape(-1, min(new, 8)), axis=1, bitorder="little").reshape(-1)
    return raw != 0 if target is Type.PRED else raw.view(dtype)


@kernel(Op.BITCAST_CONVERT)
def _bitcast_convert(instruction: Instruction, _: Machine) -> Kernel:
    old, new = instruction.operands[0].shape, instruction.shape
    if old.rank == new.rank:
        return partial(reinterpret, source=old.type, target=new.type)
    return lambda x: reinterpret(x, old.type, new.type).reshape(
        x.shape[: new.rank] + new.dims[old.rank :]
    )


@kernel(Op.REDUCE_PRECISION)
def _reduce_precision(instruction: Instruction, _: Machine) -> Kernel:
    kind = instruction.operands[0].shape.type
    held = kind if kind.format and kind.format.style == "ieee" else Type.F32
    exponent_bits, mantissa_bits = (
        instruction.attrs[k] for k in ("exponent_bits", "mantissa_bits")
    )
    form = held.format
    assert form is not None

    def run(x: Array) -> Array:
        x = convert(x, held)
        bits = bits_of(x)
        word = bits.dtype.type
        if (dropped := form.mantissa_bits - mantissa_bits) > 0:
            bits = (
                (bits + word((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
            )
        if exponent_bits < form.exponent_bits:
            reach = (1 << exponent_bits - 1) - 1
            exponent, sign = (bits & form.sign - 1) >> form.mantissa_bits, bits & form.sign
            bits = np.where(exponent > form.bias + reach, sign | word(form.infinity), bits)
            bits = np.where(exponent <= form.bias - reach, sign, bits)
        reduced = np.asarray(bits).view(x.dtype)
        return convert(np.where(np.isnan(x), x, reduced), instruction.shape.type)

    return run


@kernel(Op.STOCHASTIC_CONVERT)
def _stochastic_convert(instruction: Instruction, _: Machine) -> Kernel:
    """Away from zero if the random number, as a fraction of its range, is below the remainder."""
    kind, random_type = instruction.shape.type, instruction.operands[1].shape.type

    def run(x: Array, random: Array) -> Array:
        x = as_double(x)
        below, above = np.trunc(x), np.trunc(x) + np.sign(x)
        if kind.is_float:
            below, above = _neighbours(x, kind)
        threshold = convert((x - below) / (above - below) * 2.0**random_type.bits, random_type)
        return convert(np.where(widen(random) < widen(threshold), above, below), kind)

    return run


def _neighbours(x: Array, kind: ElementType) -> tuple[Array, Array]:
    """The values of a float type on either side of `x`: towards zero, and away from it."""
    assert kind.format is not None
    exponent = np.maximum(np.frexp(x)[1] - 1, 1 - kind.format.bias)
    spacing = np.copysign(np.ldexp(1.0, exponent - kind.format.mantissa_bits), x)
    below = np.trunc(x / spacing) * spacing
    return below, below + spacing
