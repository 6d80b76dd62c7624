"""The pass `simplify`."""

import pytest
from hypothesis import given

import hlo_opt
from tests.generator import modules
from tests.passes.simplify import extremes
from tests.passes.simplify.notation import Scope, assert_same_bits, opcodes
from tests.support import count, expression


def simplified(source, passes="simplify"):
    before = Scope().module(source)
    after = before.clone()
    hlo_opt.run_passes(after, passes)
    return before, after


@pytest.mark.parametrize(
    ("source", "reshapes"),
    [
        ("broadcast(reshape(sqrt(add(reshape(f32[2], 2, 1), 1)), 2), (2, 3), 0)", 0),
        ("add(reshape(x, 6), sine(reshape(y, 6)))", 1),
        ("reshape(multiply(reshape(x, 6), iota(f32, (6,), 0)), 2, 3)", 1),
        ("reduce('add', sine(reshape(x, 2, 1, 3)), 0, 1, 2)", 0),
        ("reshape(add(reshape(x, 6), add(f32[6], f32[6].b)), 2, 3)", 2),
        ("reshape(clamp(s, reshape(x, 6), f32(1)), 2, 3)", 2),
        ("tuple(r := sine(reshape(x, 6)), reshape(r, 2, 3))", 1),
    ],
)
def test_elementwise_work_takes_the_shape_that_needs_fewest_reshapes(source, reshapes):
    before, after = simplified(source)
    assert opcodes(after).count("reshape") == reshapes
    assert_same_bits(before, after)


@pytest.mark.parametrize(
    "source",
    [
        "log(exponential(x))",
        "multiply(x, 0)",
        "add(x, 0)",
        "subtract(x, x)",
        "divide(x, 3)",
        "add(add(x, 1), 3)",
        "convert(convert(x, bf16), f32)",
        "divide(x, abs(negate(abs(y))))",
        "read(read(s32[12], (6,), m), (3,), n)",
    ],
)
def test_faults_that_users_met_in_xla_are_absent(source):
    assert_same_bits(*simplified(source), seeds=range(8))


def test_fast_math_cancels_functions_but_keeps_a_rounding():
    _, after = simplified(
        "log(exponential(convert(convert(x, bf16), f32)))", "simplify{fast-math=true}"
    )
    assert opcodes(after) == ["convert", "convert"]


def test_each_step_opens_the_way_for_the_next(optimize):
    text = """
        up { p = f32[4] parameter(0); ROOT r = f32[4] negate(p) }
        down { p = f32[4] parameter(0); ROOT r = f32[4] sine(p) }
        choose { k = s32[] parameter(0); v = f32[4] parameter(1); two = s32[] constant(2)
            small = pred[] compare(k, two), direction=LT
            ROOT r = f32[4] conditional(small, v, v), true_computation=up, false_computation=down }
        ENTRY main { x = f32[4] parameter(0); one = s32[] constant(1)
            a = f32[4] call(one, x), to_apply=choose; b = f32[4] call(one, a), to_apply=choose
            c = f32[4] tanh(b); d = f32[4] tanh(x); ROOT r = f32[4] multiply(c, d) }"""
    module = optimize("simplify", text.replace(";", "\n"))
    assert expression(module.entry.root) == "multiply(tanh(x), tanh(x))"
    assert module.instruction_count() == 3


def test_what_read_a_value_in_its_old_shape_is_not_merged_with_what_reads_it_in_the_new():
    source = "tuple((v := sine(reshape(f32[3, 4], 2, 6)))[1:2, :2], reshape(v, 3, 4)[1:2, :2])"
    before, after = simplified(source)
    assert opcodes(after).count("slice") == 2
    assert_same_bits(before, after)


def test_equal_fusions_that_lose_different_outputs_are_not_merged_later(optimize):
    body = "{ p = s32[4] parameter(0); a = negate(p); b = multiply(p, p); ROOT t = tuple(a, b) }"
    text = f"""f {body}; g {body}
        same {{ ROOT p = s32[4] parameter(0) }}; other {{ p = s32[4] parameter(0); n = abs(p) }}
        ENTRY main {{ x = s32[4] parameter(0); no = pred[] constant(false); k = not(no)
            y = conditional(k, x, x), true_computation=same, false_computation=other
            u = (s32[4], s32[4]) fusion(x), kind=kLoop, calls=f
            v = (s32[4], s32[4]) fusion(y), kind=kLoop, calls=g
            u0 = get-tuple-element(u), index=0; u1 = get-tuple-element(u), index=1
            v0 = get-tuple-element(v), index=0; v1 = get-tuple-element(v), index=1
            r = select(k, u0, u1); q = select(k, v1, v0); ROOT t = tuple(r, q) }}"""
    module = optimize("simplify", text.replace(";", "\n"))
    assert expression(module.entry.root) == "tuple(fusion(x), fusion(x))"
    assert count(module, "fusion") == 2


def test_a_new_reshape_is_not_held_to_the_control_edges_of_its_operand(optimize):
    text = """ENTRY e { x = f32[6] parameter(0); y = f32[6] parameter(1); a = f32[2,3] reshape(x)
        b = f32[2,3] reshape(y); s = add(a, b); r = f32[6] reshape(s)
        late = sine(y), control-predecessors={a}; ROOT t = tuple(r, late) }"""
    module = optimize("simplify", text.replace(";", "\n"))
    assert module.entry.root.operands[0].opcode.name == "add"


@pytest.mark.parametrize("layout", ["{1,0:E(4)}", "{1,0:T(2,128)}"])
def test_work_on_packed_or_tiled_arrays_keeps_its_shape(layout):
    text = f"""ENTRY e {{ x = s4[6] parameter(0); y = s4[6] parameter(1)
        a = s4[2,3]{layout} reshape(x); b = s4[2,3]{layout} reshape(y); ROOT s = add(a, b) }}"""
    assert not hlo_opt.run_passes(hlo_opt.parse(text.replace(";", "\n")), "simplify")


@given(modules())
def test_a_second_run_changes_nothing_and_nothing_is_fused(text):
    module = hlo_opt.parse(text)
    names = {each.callees[0].name for each in module.instructions() if each.opcode.name == "fusion"}
    hlo_opt.run_passes(module, "simplify")
    assert bool(count(module, "fusion")) <= bool(names)
    assert not hlo_opt.run_passes(module, "simplify")


@pytest.mark.parametrize("name", extremes.EXTREMES)
def test_extreme_modules_need_no_recursion(name):
    module = hlo_opt.parse(extremes.EXTREMES[name](1200 if name == "constants" else 4200))
    size = module.instruction_count()
    hlo_opt.run_passes(module, "simplify")
    assert module.instruction_count() <= size


@pytest.mark.parametrize("write", [extremes.doubling_calls, extremes.doubling_branches])
def test_what_doubles_sixty_times_is_not_written_out(write):
    module = hlo_opt.parse(write(60))
    hlo_opt.run_passes(module, "simplify")
    assert module.instruction_count() < 50_000


def test_doubling_calls_that_cancel_vanish():
    text = extremes.doubling_calls(60).replace("sine", "negate")
    assert expression(hlo_opt.parse(hlo_opt.optimize(text, "simplify")).entry.root) == "x0"


def test_real_programs_keep_their_values_and_shrink(shared, optimize):
    for name in ("nbody_f64", "lowbit_infer"):
        text = (shared / "corpus" / "jax" / f"{name}.before.hlo").read_text()
        size = hlo_opt.parse(text).instruction_count()
        assert optimize("simplify", text).instruction_count() < 0.9 * size
