import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_opt.interpret import dtype_of, from_literal, random_value, to_literal
from hlo_opt.interpret.conversion import convert
from hlo_opt.interpret.kernels.elementwise import operation
from hlo_opt.ir import OPCODES, TYPES, Literal, array_shape
from tests.interpret.support import all_of, array, assert_like_xla, assert_same, program, run

INF, NAN = math.inf, math.nan
INTEGERS = [kind for kind in TYPES.values() if kind.is_integer]
FLOATS = [kind for kind in TYPES.values() if kind.is_float]
QUICK = settings(derandomize=True, deadline=None, max_examples=150)


def definitions(kind):
    """The integer operations on Python's unbounded integers."""
    bits, mask = kind.bits, (1 << kind.bits) - 1

    def quotient(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1

    def signed(x):
        return (x & mask) - ((x & mask) >> bits - 1 << bits)

    return {
        "add": lambda x, y: x + y,
        "subtract": lambda x, y: x - y,
        "multiply": lambda x, y: x * y,
        "mulhi": lambda x, y: x * y >> bits,
        "divide": quotient,
        "remainder": lambda x, y: x - quotient(x, y) * y,
        "power": lambda x, y: pow(x, abs(y), 1 << bits) if y >= 0 or abs(x) == 1 else 0,
        "maximum": max,
        "minimum": min,
        "xor": lambda x, y: x ^ y,
        "shift-left": lambda x, y: x << min(y & mask, bits),
        "shift-right-logical": lambda x, y: (x & mask) >> min(y & mask, bits),
        "shift-right-arithmetic": lambda x, y: signed(x) >> min(y & mask, bits),
        "negate": lambda x: -x,
        "abs": abs,
        "not": lambda x: ~x,
        "sign": lambda x: (x > 0) - (x < 0),
        "popcnt": lambda x: (x & mask).bit_count(),
        "count-leading-zeros": lambda x: bits - (x & mask).bit_length(),
    }


def literal_array(kind, values):
    return from_literal(Literal.of(array_shape(kind, [len(values)]), values))


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_integer_operations_follow_their_definitions(kind):
    low, high = kind.range
    edges = {low, low + 1, -3, -1, 0, 1, 2, 7, kind.bits - 1, kind.bits, high // 3, high - 1, high}
    values = sorted(each for each in edges if low <= each <= high)
    for name, definition in definitions(kind).items():
        opcode = OPCODES[name]
        cases = list(itertools.product(values, repeat=opcode.arity))
        kernel = operation(opcode, kind, *[kind] * opcode.arity)
        operands = [literal_array(kind, column) for column in zip(*cases, strict=True)]
        want = literal_array(kind, [definition(*case) for case in cases])
        with np.errstate(all="ignore"):
            assert_same(kernel(*operands), want)
            assert_same(np.asarray(kernel(*[x[-1] for x in operands])), np.asarray(want[-1]))


@pytest.mark.parametrize(
    ("line", "operands", "want"),
    [
        ("maximum(p0, p1)", [[0.0, -0.0, NAN, 1], [-0.0, 0.0, 1, NAN]], [0.0, 0.0, NAN, NAN]),
        ("minimum(p0, p1)", [[0.0, -0.0, NAN, 1], [-0.0, 0.0, 1, NAN]], [-0.0, -0.0, NAN, NAN]),
        ("sign(p0)", [[-0.0, 0.0, NAN, -3]], [-0.0, 0.0, NAN, -1]),
        ("round-nearest-afz(p0)", [[0.5, -2.5, -0.25, INF]], [1, -3, -0.0, INF]),
        ("round-nearest-even(p0)", [[0.5, -2.5, -0.25, 3.5]], [0.0, -2, -0.0, 4]),
        ("remainder(p0, p1)", [[-5, 5, 1, -4], [3, INF, 0, 2]], [-2, 5, NAN, -0.0]),
        ("power(p0, p1)", [[-0.0, -INF, NAN, -2], [0.5, 0.5, 0, 3]], [0.0, INF, 1, -8]),
        ("clamp(p0, p1, p2)", [[0, 0, 3.0], [NAN, 5, 2], [1, 1, 1.0]], [NAN, 1, 1]),
        ("logistic(p0)", [[-INF, 0, INF]], [0.0, 0.5, 1]),
        ("rsqrt(p0)", [[-0.0, 4, INF]], [-INF, 0.5, 0.0]),
    ],
)
@pytest.mark.parametrize("kind", ["f8e5m2", "bf16", "f16", "f32", "f64"])
def test_special_floats(kind, line, operands, want):
    assert_same(run(f"r = {line}", *[array(kind, x) for x in operands]), array(kind, want))


def test_every_instruction_rounds_to_its_own_type():
    result = run("s = add(p0, p1)\n r = subtract(s, p0)", array("bf16", 256.0), array("bf16", 1.0))
    assert_same(result, array("bf16", 0.0))


def test_mixed_precision_gives_the_declared_type():
    x, y = array("bf16", [1.0]), array("f32", [2.0**-10])
    assert_same(run("r = f32[1] add(p0, p1)", x, y), array("f32", [1 + 2.0**-10]))
    joined = run("r = bf16[2] concatenate(p0, p1), dimensions={0}", x, y)
    assert_same(joined, array("bf16", [1, 2.0**-10]))


def test_total_order_separates_zeros_and_nans():
    x = array("f32", [-NAN, -INF, -0.0, 0.0, INF, NAN])
    assert run("r = compare(p0, p1), direction=LT, type=TOTALORDER", x[:-1], x[1:]).all()


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_floats_saturate_into_integers(kind):
    result = run(f"r = {kind}[6] convert(p0)", array("f32", [NAN, INF, -INF, 1e30, -1e30, -0.9]))
    low, high = kind.range
    assert_same(result, literal_array(kind, [0, high, low, high, low, 0]))


@QUICK
@given(st.sampled_from(FLOATS), st.integers(0, 2**32), st.sampled_from([-1, 0, 1]))
def test_conversion_rounds_once_even_next_to_a_tie(kind, seed, side):
    form = kind.format
    pattern = seed % form.largest + (form.style == "fnu" and seed % form.largest == 0)
    tie = form.decode(pattern) / 2 + form.decode(pattern + 1) / 2
    value = tie * (1 + side * 2.0**-40)
    assert_same(convert(np.array([value]), kind), literal_array(kind, [value]))


@pytest.mark.parametrize("kind", [each for each in TYPES.values() if each.is_array], ids=str)
def test_literals_survive_a_round_trip(kind):
    shape = array_shape(kind, [5, 7])
    value = random_value(shape, 1, salted=True)
    assert value.dtype == dtype_of(kind)
    assert_same(from_literal(to_literal(value.T.copy().T, shape)), value)
    assert to_literal(literal_array(kind, [1, 1]), shape) == Literal.of(
        array_shape(kind, [2]), [1, 1]
    )


def test_bitcast_convert_puts_low_bits_first():
    word = array("u32", [0x12345678])
    assert run("r = u8[1,4] bitcast-convert(p0)", word).tolist() == [[0x78, 0x56, 0x34, 0x12]]
    nibbles = run("r = u4[1,8] bitcast-convert(p0)", word)
    assert nibbles.tolist() == [[8, 7, 6, 5, 4, 3, 2, 1]]
    assert_same(run("r = u32[1] bitcast-convert(p0)", nibbles), word)


def test_stochastic_rounding_goes_away_from_zero_below_the_remainder():
    x, random = (
        array("f32", [1.25, 1.25, -1.25, 300, NAN]),
        array("u32", [2**30 - 1, 2**30, 0, 0, 0]),
    )
    assert run("r = s8[5] stochastic-convert(p0, p1)", x, random).tolist() == [2, 1, -2, 127, 0]


def test_complex_division_recovers_zeros_and_infinities():
    x, y = array("c64", [1 + 1j, complex(INF, NAN)]), array("c64", [complex(NAN, INF), 2 + 1j])
    result = run("r = divide(p0, p1)", x, y)
    assert result[0] == 0
    assert np.isinf(result[1])


@pytest.mark.parametrize("kind", ["f32", "f64", "c64"])
def test_functions_agree_with_xla(xla, kind):
    unary = "abs negate sign sqrt rsqrt exponential exponential-minus-one log log-plus-one logistic"
    unary += " sine cosine tan tanh real imag"
    if kind != "c64":
        unary += " cbrt erf ceil floor is-finite"
    lines = [f"{name}(p0)" for name in unary.split()]
    lines += [f"{name}(p0, p1)" for name in "multiply divide power atan2".split()]
    x, y = (random_value(array_shape(TYPES[kind], [64]), seed) * 4 for seed in (1, 2))
    assert_like_xla(xla, program(all_of(lines), x, y), [x, y], 1e-4)


@pytest.mark.parametrize("name", "acos acosh asin asinh atanh cosh sinh".split())
def test_functions_that_xla_cannot_run_agree_with_python(name):
    x = 1.75 if name == "acosh" else -0.75
    assert_same(run(f"r = {name}(p0)", array("f32", x)), array("f32", getattr(math, name)(x)))


def test_conversions_agree_with_xla(xla):
    x = array("f32", [0.3, -0.0, 2.5, -7.7, 100.4, 447, 470, 7e4, 1e-3, -3e9, 1e30, INF, -INF, NAN])
    kinds = "pred s4 u4 s8 u8 s32 u32 s64 u64 f16 bf16 f64 c64 f8e5m2 f8e4m3fn f8e4m3fnuz f8e3m4"
    lines = [f"{kind}[14] convert(p0)" for kind in kinds.split()]
    for exponent, mantissa in [(5, 10), (8, 7), (4, 3), (2, 1), (8, 23)]:
        bits = f"exponent_bits={exponent}, mantissa_bits={mantissa}"
        lines.append(f"f32[14] reduce-precision(p0), {bits}")
    assert_like_xla(xla, program(all_of(lines), x), [x], 0)


@pytest.mark.parametrize(
    ("line", "operands", "want"),
    [
        ("divide(p0, p1)", [1 - 2j, complex(-0.0, 0)], complex(-np.inf, np.inf)),
        ("rsqrt(p0)", [complex(1, np.inf)], 0),
        ("exponential-minus-one(p0)", [complex(np.inf, 0)], complex(np.inf, 0)),
    ],
)
def test_complex_functions_at_zeros_and_infinities(line, operands, want):
    assert run(f"r = c64[] {line}", *(array("c64", each) for each in operands)) == want
