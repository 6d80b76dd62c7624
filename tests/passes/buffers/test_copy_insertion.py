import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_opt
from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.passes.buffers.copy_insertion import needs_copies
from hlo_opt.simulate import simulate
from tests.passes.buffers.programs import program
from tests.support import count, find

SCHEDULED = ", is_scheduled=true"
DONATED = ", input_output_alias={ {}: (0, {}, may-alias) }"
GIVEN = "x = A parameter(0)\nu = s32[2] parameter(1)\ni = s32[] parameter(2)\n"
PUT = "A dynamic-update-slice"


def module_text(body, header="", callees=""):
    text = f"HloModule m{header}\n{callees}\nENTRY e {{\n{GIVEN}{body}\n}}"
    return re.sub(r"\bA\b", "s32[8]", text)


READ_FIRST = f"t = A negate(x)\nr = A abs(t)\np = {PUT}(t, u, i)\nROOT o = (A, A) tuple(r, p)"
READ_LATER = f"t = A negate(x)\np = {PUT}(t, u, i)\nROOT o = A add(t, p)"
TWO_UPDATES = f"t = A negate(x)\np = {PUT}(t, u, i)\nq = {PUT}(t, u, i)\no = (A, A) tuple(p, q)"


@pytest.mark.parametrize(
    ("body", "header", "copies"),
    [
        (f"t = A negate(x)\nROOT p = {PUT}(t, u, i)", "", 0),
        (f"t = A negate(x)\nh = s32[2] slice(t), slice={{[0:2]}}\np = {PUT}(t, h, i)", "", 0),
        (READ_FIRST, SCHEDULED, 0),
        (READ_FIRST, "", 1),
        (READ_LATER, SCHEDULED, 1),
        (READ_LATER, "", 1),
        (f"ROOT p = {PUT}(x, u, i)", "", 1),
        (f"ROOT p = {PUT}(x, u, i)", DONATED, 0),
        (f"c = A constant({{1,2,3,4,5,6,7,8}})\nROOT p = {PUT}(c, u, i)", "", 1),
        (TWO_UPDATES, SCHEDULED, 1),
        (TWO_UPDATES, "", 1),
        ("t = A negate(x)\nROOT o = (A, A) tuple(t, t)", "", 1),
        ("ROOT c = s32[] constant(1)", "", 1),
        ("ROOT o = (A) tuple(x)", "", 1),
        ("ROOT n = A negate(x)", DONATED, 0),
        ("ROOT r = A reverse(x), dimensions={0}", DONATED, 1),
        ("a = A copy(x)\nb = A copy(a)\nc = A negate(b)\nROOT d = A copy(c)", "", 0),
        ("m = s32[2,4]{1,0} reshape(x)\nROOT c = s32[2,4]{0,1} copy(m)", "", 1),
    ],
)
def test_the_copies_that_are_left(optimize, body, header, copies):
    assert count(optimize("copy-insertion", module_text(body, header)), "copy") == copies


def test_readers_can_be_ordered_instead_of_copied_for(optimize):
    module = optimize("copy-insertion{order-readers=true}", module_text(READ_FIRST))
    assert count(module, "copy") == 0
    assert find(module, "p").control_predecessors == (find(module, "r"),)


def loop(step, header=""):
    state = "(s32[], A, A)"
    callees = f"""flip {{ q = A parameter(0)
          r = A reverse(q), dimensions={{0}}
          ROOT m = A negate(r) }}
        more {{ s = {state} parameter(0)
          n = s32[] get-tuple-element(s), index=0
          end = s32[] constant(3)
          ROOT go = pred[] compare(n, end), direction=LT }}
        body {{ s = {state} parameter(0)
          n = s32[] get-tuple-element(s), index=0
          a = A get-tuple-element(s), index=1
          b = A get-tuple-element(s), index=2
          one = s32[] constant(1)
          next = s32[] add(n, one)
          {step} }}"""
    start = f"""zero = s32[] subtract(i, i)
        x1 = A negate(x)
        x2 = A abs(x)
        start = {state} tuple(zero, x1, x2)
        ROOT w = {state} while(start), condition=more, body=body"""
    return module_text(start, header, callees.replace("= tuple", f"= {state} tuple"))


@pytest.mark.parametrize("header", ["", SCHEDULED])
@pytest.mark.parametrize(
    ("step", "copies"),
    [
        ("c = A add(a, b)\nROOT t = tuple(next, c, b)", 0),
        ("c = A reverse(a), dimensions={0}\nROOT t = tuple(next, c, b)", 1),
        ("c = A call(a), to_apply=flip\nROOT t = tuple(next, c, b)", 0),
        ("c = A negate(a)\nROOT t = tuple(next, c, a)", 1),
        ("ROOT t = tuple(next, b, a)", 3),
    ],
)
def test_the_copies_of_a_loop(optimize, header, step, copies):
    assert count(optimize("copy-insertion", loop(step, header)), "copy") == copies


def test_a_reader_of_loop_state_is_ordered_before_its_new_value(optimize):
    step = "k = A broadcast(n), dimensions={}\nc = A add(a, k)\nROOT t = tuple(next, c, b)"
    module = optimize("copy-insertion", loop(step))
    assert count(module, "copy") == 0
    assert find(module, "next").control_predecessors == (find(module, "k"),)
    assert count(optimize("copy-insertion", loop(step, SCHEDULED)), "copy") == 1


@pytest.mark.parametrize(("other", "copies"), [("t", 0), ("s", 1)])
def test_a_conditional_result_takes_the_buffer_of_one_operand(optimize, other, copies):
    branches = f"""keep {{ ROOT k = A parameter(0) }}
        put {{ p = A parameter(0)
          v = s32[2] constant({{7, 7}})
          at = s32[] constant(1)
          ROOT d = {PUT}(p, v, at) }}"""
    body = f"""t = A negate(x)
        s = A abs(x)
        ROOT c = A conditional(i, t, {other}), branch_computations={{put, keep}}"""
    assert count(optimize("copy-insertion", module_text(body, "", branches)), "copy") == copies


def test_a_fusion_that_reads_what_it_overwrites_gets_two_buffers(optimize):
    shift = f"""shift {{ p = A parameter(0)
          head = s32[6] slice(p), slice={{[0:6]}}
          two = s32[] constant(2)
          ROOT d = {PUT}(p, head, two) }}"""
    text = module_text("t = A negate(x)\nROOT f = A fusion(t), kind=kLoop, calls=shift", "", shift)
    assert simulate(hlo_opt.parse(text)).verdict == "overwritten-read"
    module = optimize("copy-insertion", text)
    flow, (read, updated) = Dataflow(module), module.entry.root.operands
    assert flow.value(read).buffer is not flow.value(updated).buffer
    arguments = [np.arange(8), np.zeros(2), 0]
    assert list(simulate(module, arguments=arguments).results) == [0, -1, 0, -1, -2, -3, -4, -5]


def test_two_updates_of_one_parameter_in_a_fusion_are_set_apart(optimize):
    both = f"""both {{ p = A parameter(0)
          v = s32[2] parameter(1)
          j = s32[] parameter(2)
          one = s32[] constant(1)
          d = {PUT}(p, v, j)
          e = {PUT}(p, v, one)
          ROOT t = (A, A) tuple(d, e) }}"""
    text = module_text(
        "n = A negate(x)\nf = (A, A) fusion(n, u, i), kind=kLoop, calls=both", "", both
    )
    assert simulate(hlo_opt.parse(text)).verdict == "shared-result"
    assert count(optimize("copy-insertion", text), "copy") == 1


def test_the_source_of_an_asynchronous_copy_is_kept_until_its_done(optimize):
    body = f"""t = A negate(x)
        s = (A, A, u32[]) copy-start(t)
        p = {PUT}(t, u, i)
        d = A copy-done(s)
        ROOT o = A add(d, p)"""
    assert count(optimize("copy-insertion", module_text(body, SCHEDULED)), "copy") == 1


def test_deep_calls_need_no_recursion():
    lines = ["f0 { p = s32[8] parameter(0)\n ROOT n = s32[8] negate(p) }"]
    lines += [
        f"f{n} {{ p = s32[8] parameter(0)\n ROOT c = s32[8] call(p), to_apply=f{n - 1} }}"
        for n in range(1, 1500)
    ]
    module = hlo_opt.parse(module_text("r = A call(x), to_apply=f1499", DONATED, "\n".join(lines)))
    hlo_opt.run_passes(module, "fusion,multi-output-fusion,copy-insertion")
    assert simulate(module, values=False).verdict == "clean"


@pytest.mark.parametrize(
    "passes",
    ["fusion,multi-output-fusion,copy-insertion", "copy-insertion,fusion,multi-output-fusion"],
)
@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_generated_programs_are_safe_and_keep_their_values(optimize, passes, seed, scheduled):
    module = optimize(passes, program(seed, scheduled))
    assert not needs_copies(module)


@pytest.mark.parametrize("header", ["", SCHEDULED])
@pytest.mark.parametrize(
    ("later", "result"),
    [
        ("all-gather-cse", "s32[8] all-gather(x), dimensions={0}, replica_groups={}"),
        ("cse", "A negate(x)"),
        ("simplify", "A copy(x)"),
    ],
)
def test_later_passes_keep_the_outputs_apart(optimize, later, result, header):
    text = module_text(f"a = {result}\nb = {result}\nROOT o = (A, A) tuple(a, b)", header)
    assert len(set(optimize(later, text).entry.root.operands)) == 1 or header
    assert len(set(optimize(f"copy-insertion,fix({later})", text).entry.root.operands)) == 2


@pytest.mark.parametrize("later", ["simplify", "simplify-while-loops", "while_loop_unroller"])
@pytest.mark.parametrize("seed", [3, 8, 31, 35])
def test_later_passes_keep_a_module_without_a_schedule_safe(optimize, later, seed):
    assert not needs_copies(optimize(f"copy-insertion,{later}", program(seed)))


@given(st.integers(0, 10**6), st.booleans())
def test_a_second_run_changes_nothing(seed, scheduled):
    module = hlo_opt.parse(program(seed, scheduled))
    hlo_opt.run_passes(module, "copy-insertion")
    assert not hlo_opt.run_passes(module, "copy-insertion")


def test_xlas_own_output_is_clean_and_loses_copies(shared):
    module = hlo_opt.parse((shared / "corpus/jax/rng_sampler.after.hlo").read_text())
    theirs = count(module, "copy")
    assert not needs_copies(module)
    assert simulate(module, values=False, max_trips=2).verdict == "clean"
    hlo_opt.run_passes(module, "copy-insertion")
    assert count(module, "copy") < theirs


def test_a_fusion_with_many_racing_updates(optimize):
    numbers = range(40)
    given = " ".join(f"p{n} = A parameter({n})" for n in numbers)
    updates = " ".join(
        f"w{n} = s32[2] slice(p{n}), slice={{[0:2]}}  d{n} = {PUT}(p{n}, w{n}, one)"
        for n in numbers
    )
    operands, results = (", ".join(f"{stem}{n}" for n in numbers) for stem in "pd")
    text = f"""f {{ {given}  one = s32[] constant(1)  {updates}  t = tuple({results}) }}
        ENTRY e {{ {given}  r = ({"A, " * 39}A) fusion({operands}), kind=kLoop, calls=f }}"""
    assert count(optimize("copy-insertion", re.sub(r"\bA\b", "s32[8]", text)), "copy") == 40


def test_defusing_a_safe_schedule_leaves_it_safe(optimize):
    callee = f"""f {{ {GIVEN} t = A negate(x)  p = {PUT}(t, u, i)  o = A add(t, p) }}"""
    text = module_text("r = A fusion(x, u, i), kind=kLoop, calls=f", SCHEDULED, callee)
    assert simulate(optimize("defuser", text)).verdict == "clean"
    assert count(optimize("defuser", text.replace(SCHEDULED, "")), "copy") == 0
