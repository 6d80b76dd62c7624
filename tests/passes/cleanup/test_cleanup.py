"""dce, cse and tuple-simplifier."""

import pytest

import hlo_opt
from tests.support import count, expression, find, names

LOG = 'custom_call_target="log", custom_call_has_side_effect=true'
SUM = "NAME { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }"


def entry(lines, before="", header=""):
    return f"HloModule m{header}\n{before}\nENTRY e {{ x = f32[4] parameter(0)\n{lines} }}"


def test_dce_keeps_only_what_is_needed_ordered_or_seen(optimize):
    module = optimize(
        "dce",
        entry(
            f"""unread = f32[] parameter(1)
            dead = f32[4] sine(x)  zero = f32[] constant(0)
            deader = f32[] reduce(dead, zero), dimensions={{0}}, to_apply=sum
            first = f32[4] cosine(x)  second = f32[4] tanh(x), control-predecessors={{first}}
            shown = f32[4] abs(x)  log = () custom-call(shown), {LOG}
            pinned = f32[4] custom-call(x), custom_call_target="Sharding", sharding={{replicated}}
            start = (f32[4], f32[4], u32[]) copy-start(x)  done = f32[4] copy-done(start)
            ROOT y = f32[4] negate(x)""",
            SUM.replace("NAME", "sum"),
        ),
    )
    assert names(module.entry) == ["x", "unread", "first", "second", "shown", "log", "pinned", "y"]
    assert module.computations == [module.entry]


def test_dce_keeps_the_done_of_a_start_that_stays(optimize):
    lines = """first = f32[4] sine(x)
        start = (f32[4], f32[4], u32[]) copy-start(x), control-predecessors={first}
        done = f32[4] copy-done(start)  ROOT y = f32[4] negate(x)"""
    assert count(optimize("dce", entry(lines)), "copy-done") == 1


FUSED = """f { a = f32[4] parameter(0) b = f32[4] parameter(1) p = f32[4] sine(a)
    q = f32[4] cosine(b) r = f32[4] tanh(b) ROOT t = (f32[4], f32[4], f32[4]) tuple(p, q, r) }"""
FUSION = """feed = f32[4] abs(x)
    all = (f32[4], f32[4], f32[4]) fusion(feed, x), kind=kLoop, calls=f
    p = f32[4] get-tuple-element(all), index=0  q = f32[4] get-tuple-element(all), index=1
    r = f32[4] get-tuple-element(all), index=2"""


@pytest.mark.parametrize(
    ("root", "outer", "inner"),
    [
        ("add(q, r)", "add(get-tuple-element(fusion(x)), get-tuple-element(fusion(x)))", "tuple(cosine(b), tanh(b))"),
        ("add(r, r)", "add(fusion(x), fusion(x))", "tanh(b)"),
    ],
)  # fmt: skip
def test_dce_trims_the_outputs_and_operands_of_a_fusion(optimize, root, outer, inner):
    module = optimize("dce", entry(f"{FUSION} ROOT y = f32[4] {root}", FUSED))
    assert [expression(each.root) for each in module.computations] == [inner, outer]
    assert "feed" not in names(module.entry)


@pytest.mark.parametrize(
    ("a", "b", "merges"),
    [
        ("f32[4] add(x, w)", "f32[4] add(w, x)", True),
        ("f32[4] subtract(x, w)", "f32[4] subtract(w, x)", False),
        (
            "f32[4] abs(x)",
            'f32[4] abs(x), metadata={op_name="b"}, frontend_attributes={k="v"}',
            True,
        ),
        ("f32[4] abs(x)", 'f32[4] abs(x), frontend_attributes={_xla_compute_type="host"}', False),
        ("f32[4] abs(x)", "f32[4] abs(x), sharding={replicated}", False),
        ("f32[4] abs(x)", "f32[4]{0:S(1)} abs(x)", False),
        ("f32[4] abs(x)", 'f32[4] abs(x), backend_config="b"', False),
        ("f32[4] abs(x)", "f32[4] abs(x), control-predecessors={w}", False),
        ("f32[] constant(nan)", "f32[] constant(nan)", True),
        ("f32[] constant(0)", "f32[] constant(-0)", False),
        ("f32[4] constant({...})", "f32[4] constant({...})", False),
        ("f32[4] opt-barrier(x)", "f32[4] opt-barrier(x)", False),
        (f"() custom-call(x), {LOG}", f"() custom-call(x), {LOG}", False),
        ("f32[4] map(x, w), to_apply=one", "f32[4] map(x, w), to_apply=two", True),
    ],
)
def test_cse_merges_only_what_is_the_same(optimize, a, b, merges):
    lines = f"w = f32[4] parameter(1)\n a = {a}\n b = {b}\n ROOT both = tuple(a, b)"
    module = optimize("cse", entry(lines, SUM.replace("NAME", "one") + SUM.replace("NAME", "two")))
    assert (len(set(module.entry.root.operands)) == 1) == merges


def test_cse_keeps_the_copies_that_separate_two_updates(optimize):
    lines = """u = f32[1] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
        a = f32[4] copy(x)  put_a = f32[4] dynamic-update-slice(a, u, i)
        b = f32[4] copy(x)  put_b = f32[4] dynamic-update-slice(b, u, j)
        ROOT y = f32[4] add(put_a, put_b)"""
    assert count(optimize("cse", entry(lines, header=", is_scheduled=true")), "copy") == 2
    assert count(optimize("cse", entry(lines)), "copy") == 1


def test_tuples_cancel_both_ways_and_leave_nothing_behind(optimize):
    lines = """t = (f32[4], f32[4]) parameter(1)
        a = get-tuple-element(t), index=0  b = get-tuple-element(t), index=1
        again = tuple(a, b)  swapped = tuple(b, a)  pair = tuple(x, again)
        inner = get-tuple-element(pair), index=1  ROOT y = tuple(inner, swapped)"""
    module = optimize("tuple-simplifier", entry(lines))
    assert names(module.entry) == ["x", "t", "a", "b", "swapped", "y"]


def test_a_tuple_that_waits_still_holds_up_its_readers(optimize):
    lines = """first = f32[4] sine(x)  t = (f32[4]) tuple(x), control-predecessors={first}
        back = f32[4] get-tuple-element(t), index=0  ROOT y = f32[4] negate(back)"""
    module = optimize("tuple-simplifier", entry(lines))
    assert find(module, "y").operands[0].name == "back"


@pytest.mark.parametrize(
    "rest",
    [
        f"b = f32[4] custom-call(a), {LOG}",
        "b = tanh(a), control-predecessors={p}",
        "c = cosine(p)\n d = tanh(p), control-predecessors={c}\n b = add(c, d)",
    ],
)
def test_an_unread_output_stays_if_its_work_could_not_go(rest):
    module = hlo_opt.parse(f"""f {{ p = f32[4] parameter(0)  a = sine(p)
        {rest}
        ROOT t = tuple(a, b) }}
        ENTRY e {{ x = f32[4] parameter(0)  u = (f32[4], f32[4]) fusion(x), kind=kLoop, calls=f
        ROOT g = get-tuple-element(u), index=0 }}""")
    assert not hlo_opt.run_passes(module, "dce")
