"""The operations on whole arrays, against their definitions and against XLA."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_opt.interpret import CannotRun, random_value
from hlo_opt.ir import TYPES, array_shape
from tests.interpret.support import (
    all_of,
    array,
    assert_like_xla,
    assert_same,
    program,
    reducer,
    run,
)

QUICK = settings(derandomize=True, deadline=None, max_examples=40)
ADD, MAX = reducer("add", "add"), reducer("max", "maximum")
GE = """ge {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT r = pred[] compare(a, b), direction=GE
}"""


def values(kind, *dims, seed=0, salted=False):
    return random_value(array_shape(TYPES[kind], dims), seed, *dims, salted=salted)


def test_dynamic_indices_are_clamped():
    x = np.arange(5, dtype=np.int32)
    for start, first in [(array("s32", -3), 0), (array("s8", 2), 2), (array("u64", 2**63), 3)]:
        assert (
            run("r = s32[2] dynamic-slice(p0, p1), dynamic_slice_sizes={2}", x, start)[0] == first
        )
        updated = run("r = s32[5] dynamic-update-slice(p0, p1, p2)", x, x[:2] + 7, start)
        assert updated.tolist() == [*range(first), 7, 8, *range(first + 2, 5)]
    assert x.tolist() == [0, 1, 2, 3, 4]


def test_an_update_leaves_other_readers_their_value():
    old, view, new = run(
        """n = s32[4] negate(p0)
        view = s32[2] slice(n), slice={[0:2]}
        one = s32[1] constant({9})
        zero = s32[] constant(0)
        new = s32[4] dynamic-update-slice(n, one, zero)
        m = s32[4] negate(p0)
        held = (s32[4]) tuple(m)
        other = s32[4] dynamic-update-slice(m, one, zero)
        ROOT r = tuple(held, view, new)""",
        array("s32", [1, 2, 3, 4]),
    )
    assert (old[0][0], view[0], new[0]) == (-1, -1, 9)


@QUICK
@given(st.integers(0, 4), st.integers(-6, 4), st.integers(-6, 4), st.integers(0, 2))
def test_pad_spreads_and_cuts(size, low, high, interior):
    total = low + high + size + max(size - 1, 0) * interior
    if total >= 0:
        placed = {low + n * (interior + 1): n for n in range(size)}
        x, filler = np.arange(size, dtype=np.int32), array("s32", -1)
        result = run(f"r = pad(p0, p1), padding={low}_{high}_{interior}", x, filler)
        assert result.tolist() == [placed.get(at, -1) for at in range(total)]


def test_bitcast_follows_layouts():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(run("r = s32[3,2]{0,1} bitcast(p0)", x), x.T)
    assert_same(run("c = s32[2,3]{0,1} copy(p0)\n r = s32[6] bitcast(c)", x), x.T.reshape(6))
    with pytest.raises(CannotRun, match="reads past the end"):
        run("r = s32[7] bitcast(p0)", x)
    with pytest.raises(CannotRun, match="do not divide"):
        run("r = s32[] bitcast(p0)", array("u8", [1, 2, 3]))


def test_bitcast_follows_tiles():
    x = np.arange(8, dtype=np.int32).reshape(2, 4)
    tiled = "c = s32[2,4]{1,0:T(2,2)} copy(p0)\n"
    assert run(tiled + "r = s32[8] bitcast(c)", x).tolist() == [0, 1, 4, 5, 2, 3, 6, 7]
    padded = "c = s32[2,4]{1,0:T(8,128)} copy(p0)\n r = s32[1,2,4]{2,1,0:T(8,128)} bitcast(c)"
    assert_same(run(padded, x), x[None])


WRAPPED = f"""{ADD}
wrapped {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT r = f32[] fusion(b, a), kind=kLoop, calls=add
}}
by_element {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  row = f32[1] broadcast(b), dimensions={{}}
  same = f32[] reshape(row)
  ROOT r = f32[] add(a, same)
}}"""


@pytest.mark.parametrize(
    "line",
    [
        "reduce(p0, p1), dimensions={1}",
        "reduce(p0, p1), dimensions={0}",
        "reduce-window(p0, p1), window={size=1x70 pad=0_0x69_0}",
    ],
)
def test_equal_reducers_give_equal_bits(line):
    lines = [f"{line}, to_apply={name}" for name in ("add", "wrapped", "by_element")]
    first, *others = run(all_of(lines), values("f32", 3, 70), array("f32", 0), before=WRAPPED)
    for other in others:
        assert_same(other, first)


@pytest.mark.parametrize("kind", ["bf16", "f32", "f64", "c64"])
def test_bits_do_not_depend_on_strides(kind):
    lines = [f"{name}(p0)" for name in "exponential tanh log sine abs".split()]
    lines += [f"{name}(p0, p1)" for name in "power multiply divide maximum".split()]
    lines += [f"reduce(p0, p2), dimensions={{{dims}}}, to_apply=add" for dims in ("0", "1", "0,1")]
    lines += [
        f"dot(p0, p1), lhs_contracting_dims={{{d}}}, rhs_contracting_dims={{{d}}}" for d in (0, 1)
    ]
    x, zero = values(kind, 37, 67), array(kind, 0)
    y = np.broadcast_to(array(kind, 0.5), x.shape)
    results = [
        run(all_of(lines), a, b, zero, before=reducer("add", "add", kind))
        for a, b in [(x, y.copy()), (x.T.copy().T, y), (x[::-1, ::-1].copy()[::-1, ::-1], y)]
    ]
    for first, *others in zip(*results, strict=True):
        assert all(other.tobytes() == first.tobytes() for other in others)


@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000, 1023])
def test_a_reduction_keeps_the_order_of_its_elements(count):
    # Composing x -> a*x + b is associative, but not commutative.
    compose = """compose {
      a = u32[] parameter(0)
      b = u32[] parameter(1)
      c = u32[] parameter(2)
      d = u32[] parameter(3)
      ac = multiply(a, c)
      bc = multiply(b, c)
      ROOT r = tuple(ac, add(bc, d))
    }"""
    a, b = values("u32", count) * 2 + 1, values("u32", count, seed=1)
    line = "r = reduce(p0, p1, p2, p3), dimensions={0}, to_apply=compose"
    want = 5
    for factor, term in zip(a.tolist(), b.tolist(), strict=True):
        want = (want * factor + term) % 2**32
    assert run(line, a, b, array("u32", 1), array("u32", 5), before=compose)[1] == want


def test_a_long_cumulative_sum_is_within_the_budget():
    x = values("s32", 200_000)
    line = "r = reduce-window(p0, p1), window={size=200000 pad=199999_0}, to_apply=add"
    result = run(line, x, array("s32", 0), before=reducer("add", "add", "s32"))
    assert_same(result, np.cumsum(x, dtype=np.int32))


def window(rng, sizes, longest=3, dilate=True):
    fields = {
        "size": sizes or [rng.randint(1, longest) for _ in range(2)],
        "stride": [rng.randint(1, 3) for _ in range(2)],
        "pad": [f"{rng.randint(-dilate, 2)}_{rng.randint(-dilate, 2)}" for _ in range(2)],
        "lhs_dilate": [rng.randint(1, 1 + dilate) for _ in range(2)],
        "rhs_dilate": [rng.randint(1, 1 + dilate) for _ in range(2)],
    }
    return " ".join(f"{key}={'x'.join(map(str, each))}" for key, each in fields.items())


def test_windows_agree_with_xla(xla):
    rng = random.Random(1)
    lines = [
        f"reduce-window(p0, {start}), window={{{window(rng, None, longest)}}}, to_apply={name}"
        for longest in (3, 3, 12, 12)
        for start, name in (("p1", "add"), ("p2", "max"))
    ]
    lines.append("reduce-window(p0, p2), window={size=2x2 pad=1_1x0_2}, to_apply=add")
    lines.append(
        "select-and-scatter(p0, p3, p1), window={size=3x3 stride=2x2 pad=1_1x0_1},"
        " select=ge, scatter=add"
    )
    arguments = [values("f32", 30, 31), array("f32", 0), array("f32", -9), values("f32", 15, 15)]
    assert_like_xla(xla, program(all_of(lines), *arguments, before=ADD + MAX + GE), arguments)


def test_convolutions_agree_with_xla(xla):
    rng, lines = random.Random(2), []
    forms = [("p1", ""), ("p2", ", feature_group_count=2"), ("p1", ", batch_group_count=2")]
    for weights, groups in forms * 3:
        reversal = f"rhs_reversal={rng.randint(0, 1)}x{rng.randint(0, 1)}"
        labels = f"b01f_01io->{''.join(rng.sample('b01f', 4))}"
        geometry = f"window={{{window(rng, [3, 2])} {reversal}}}, dim_labels={labels}{groups}"
        lines.append(f"convolution(p0, {weights}), {geometry}")
    arguments = [values("f32", 4, 7, 8, 4), values("f32", 3, 2, 4, 6), values("f32", 3, 2, 2, 6)]
    assert_like_xla(xla, program(all_of(lines), *arguments), arguments)


def test_integer_dots_wrap():
    line = "dot(p0, p0), lhs_contracting_dims={0}, rhs_contracting_dims={0}"
    assert run(f"r = s8[] {line}", array("s8", [100, 100])) == 20000 % 256
    assert run(f"r = s32[] {line}", array("s8", [100, 100])) == 20000
    assert run(f"r = u64[] {line}", array("u64", [2**40 + 1])) == 2**41 + 1


def test_ragged_dots():
    a, b, sizes = values("s32", 5, 3), values("s32", 2, 3, 4), array("s32", [1, 3])
    rows = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}"
    result = run(f"r = s32[5,4] ragged-dot(p0, p1, p2), {rows}, rhs_group_dims={{0}}", a, b, sizes)
    assert_same(result, np.concatenate([a[:1] @ b[0], a[1:4] @ b[1], 0 * b[0, :1]]))
    summed = "lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}"
    result = run(f"r = s32[2,3,3] ragged-dot(p0, p0, p1), {summed}", a, sizes)
    assert_same(result, np.stack([a[:1].T @ a[:1], a[1:4].T @ a[1:4]]))


def test_a_scaled_dot_scales_blocks():
    x, scale = array("bf16", [[1, 1, 1, 1]]), array("bf16", [[2, 8]])
    line = "scaled-dot(p0, p0, p1, p1), lhs_contracting_dims={1}, rhs_contracting_dims={1}"
    assert run(f"r = f32[1,1] {line}", x, scale) == 2 * 4 + 2 * 64


def test_gathers_and_scatters_agree_with_xla(xla):
    second = "second { a = f32[] parameter(0)\n ROOT b = f32[] parameter(1) }"
    lines = [
        "gather(p0, p1), offset_dims={0,2}, collapsed_slice_dims={1}, start_index_map={2,1},"
        " index_vector_dim=1, slice_sizes={2,1,3}",
        "gather(p0, p1), offset_dims={1}, collapsed_slice_dims={2}, start_index_map={2},"
        " operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2,"
        " slice_sizes={1,4,1}",
    ]
    for name in ("add", "max", "second", "subtract"):
        lines += [
            "scatter(p0, p1, p2), update_window_dims={0,2}, inserted_window_dims={1},"
            f" scatter_dims_to_operand_dims={{2,1}}, index_vector_dim=1, to_apply={name}",
            "scatter(p0, p1, p3), update_window_dims={1}, inserted_window_dims={2},"
            " scatter_dims_to_operand_dims={2}, input_batching_dims={0},"
            f" scatter_indices_batching_dims={{0}}, index_vector_dim=2, to_apply={name}",
        ]
    arguments = [values("f32", 20, 5, 6), values("s32", 20, 2) // 2 + 1]
    arguments += [values("f32", 2, 20, 3), values("f32", 20, 4, 2)]
    before = ADD + MAX + second + reducer("subtract", "subtract")
    assert_like_xla(xla, program(all_of(lines), *arguments, before=before), arguments)


@pytest.mark.parametrize("opcode", ["add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("kind", ["bf16", "f32", "s4", "u8"])
def test_scatter_short_cuts_give_the_bits_of_the_general_way(opcode, kind):
    swapped = reducer("general", opcode, kind).replace("(a, b)", "(b, a)")
    lines = [
        "scatter(p0, p1, p2), update_window_dims={}, inserted_window_dims={0},"
        f" scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={name}"
        for name in ("direct", "general")
    ]
    for seed in range(4):
        target, updates = (values(kind, n, seed=seed, salted=True) for n in (8, 24))
        if seed == 0 and kind[0] in "bf":
            target, updates = (
                np.copysign(0, x.astype("f4")).astype(x.dtype) for x in (target, updates)
            )
        arguments = target, values("u32", 24, seed=seed), updates
        assert_same(
            *run(all_of(lines), *arguments, before=reducer("direct", opcode, kind) + swapped)
        )


def comparator(test):
    parameters = "\n".join(f"{name} = s32[] parameter({n})" for n, name in enumerate("abcd"))
    return f"less {{\n{parameters}\n{test}\n}}"


@QUICK
@given(
    st.lists(st.integers(-9, 9), max_size=40),
    st.sampled_from(
        [
            ("r = compare(a, b), direction=LT", lambda x: x),
            ("r = compare(a, b), direction=GT", lambda x: -x),
            ("r = compare(abs(a), abs(b)), direction=LT", abs),
        ]
    ),
)
def test_sort_is_stable_under_any_comparator(keys, order):
    rows = array("s32", [keys, keys[::-1]]).T
    body = f"i = s32[{len(keys)},2] iota(), iota_dimension=0\n"
    body += "r = sort(p0, i), dimensions={0}, to_apply=less"
    _, places = run(body, rows, before=comparator(order[0]))
    for column, got in zip(rows.T.tolist(), places.T.tolist(), strict=True):
        assert got == sorted(range(len(keys)), key=lambda n, column=column: order[1](column[n]))


def test_sort_permutes_even_if_the_comparator_is_no_order():
    x = values("f32", 100)
    x[::7] = math.nan
    result = run("r = sort(p0), dimensions={0}, to_apply=ge", x, before=GE)
    assert_same(np.sort(result), np.sort(x))


def test_top_k_prefers_the_lower_index():
    x = array("f32", [1, math.nan, 3, -0.0, 3, 0.0])
    assert run("r = (f32[4], s32[4]) topk(p0), k=4, largest=true", x)[1].tolist() == [1, 2, 4, 0]
    assert run("r = (f32[2], s32[2]) topk(p0), k=2, largest=false", x)[1].tolist() == [3, 5]
    line = 'r = (f32[2], s32[2]) custom-call(p0), custom_call_target="TopK"'
    assert run(line, x)[1].tolist() == [1, 2]


def test_numerics_agree_with_xla(xla):
    a, x = values("c64", 2, 4, 4), values("f32", 3, 4, 6)
    definite = (a @ a.conj().swapaxes(1, 2) + np.eye(4)).astype(np.complex64)
    lines = [f"fft(p0), fft_type={name}, fft_length={{4,4}}" for name in ("FFT", "IFFT")]
    lines += ["fft(p2), fft_type=RFFT, fft_length={6}", "fft(p0), fft_type=IRFFT, fft_length={7}"]
    lines += [f"cholesky(p1), lower={lower}" for lower in ("true", "false")]
    for left, lower, unit, form in [
        ("true", "true", "false", "NO_TRANSPOSE"),
        ("false", "true", "true", "ADJOINT"),
        ("true", "false", "false", "TRANSPOSE"),
        ("false", "false", "false", "NO_TRANSPOSE"),
    ]:
        options = f"left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={form}"
        lines.append(f"triangular-solve(p1, p0), {options}")
    for call in (
        "inference(p2, p3, p4, p4, p3)",
        "training(p2, p3, p4)",
        "grad(p2, p3, p4, p3, p2)",
    ):
        lines.append(f"batch-norm-{call}, epsilon=0.01, feature_index=1")
    arguments = [a, definite, x, values("f32", 4) + 1, values("f32", 4, seed=1)]
    assert_like_xla(xla, program(all_of(lines), *arguments), arguments, 1e-4)


@pytest.mark.parametrize(("algorithm", "words"), [("three_fry", 2), ("philox", 3), ("default", 2)])
def test_bit_generators_agree_with_xla(xla, algorithm, words):
    outputs = "u32[] u32[3,5] u32[3,4,2] u64[7] u8[5,3] u16[6]".split()
    lines = [
        f"(u64[{words}], {x}) rng-bit-generator(p0), algorithm=rng_{algorithm}" for x in outputs
    ]
    state = np.array([0x123456789ABCDEF, 2**64 - 2, 5][:words], np.uint64)
    assert_like_xla(xla, program(all_of(lines), state), [state])


def test_dynamic_dimensions_hide_their_padding():
    total, size, flat, wide = run(
        """d = f32[<=4,2] set-dimension-size(p0, p1), dimensions={0}
        zero = f32[] constant(0)
        sum = f32[<=4,2] add(d, p0)
        total = f32[] reduce(sum, zero), dimensions={0,1}, to_apply=add
        size = s32[] get-dimension-size(sum), dimensions={0}
        flat = f32[<=8] reshape(d)
        wide = f32[3,<=8] broadcast(flat), dimensions={1}
        ROOT r = tuple(total, size, flat, wide)""",
        np.ones((4, 2), np.float32),
        array("s32", 3),
        before=ADD,
    )
    assert (total, size, flat.shape, wide.shape) == (12, 3, (6,), (3, 6))


def test_a_dynamic_size_past_its_bound_is_an_error():
    with pytest.raises(CannotRun, match="dynamic size 9"):
        run(
            "d = f32[<=4] set-dimension-size(p0, p1), dimensions={0}",
            values("f32", 4),
            array("s32", 9),
        )


def test_an_fft_longer_than_its_operand_is_an_error():
    with pytest.raises(CannotRun, match="fft_length is longer"):
        run("r = c64[2] fft(p0), fft_type=FFT, fft_length={999999999999}", array("c64", [1, 2]))
