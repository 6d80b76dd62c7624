import pytest

import hlo_opt
from hlo_opt.simulate import simulate
from tests.support import count, find, names
from tests.synchronization.support import (
    barrier_places,
    example,
    marks,
    transformed,
    verdicts,
    without_each_barrier,
)

PASS = "specialize-dma-code"
LOG = 'custom_call_target="log", custom_call_has_side_effect=true'
PLUS = "plus { l = f32[] parameter(0)\n r = f32[] parameter(1)\n ROOT s = f32[] add(l, r) }\n"


def entry(body, callees=""):
    return f"{callees}\nENTRY main {{\n p = f32[8] parameter(0)\n{body}\n}}"


def loop(step):
    """Three trips round `step`, which turns `a` and `b` into `a2` and `b2`."""
    state = "(s32[], f32[8], f32[8])"
    return entry(
        f"""zero = s32[] constant(0)
        start = {state} tuple(zero, p, p)
        w = {state} while(start), condition=test, body=body
        last = f32[8] get-tuple-element(w), index=2
        ROOT out = f32[8] copy(last)""",
        f"""test {{
          t = {state} parameter(0)
          n = s32[] get-tuple-element(t), index=0
          three = s32[] constant(3)
          ROOT more = pred[] compare(n, three), direction=LT
        }}
        body {{
          s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          a = f32[8] get-tuple-element(s), index=1
          b = f32[8] get-tuple-element(s), index=2
          {step}
          one = s32[] constant(1)
          j = s32[] add(i, one)
          ROOT again = {state} tuple(j, a2, b2)
        }}""",
    )


def callee(name, body):
    return f"{name} {{\n {name}.p = f32[8] parameter(0)\n {body}\n}}\n"


PLACES = {
    "own share": (entry("a = f32[8] negate(p)\n b = f32[8] add(a, a)"), []),
    "whole read": (entry("a = f32[8] negate(p)\n b = f32[8] reverse(a), dimensions={0}"), ["b"]),
    "a bitcast is no own share": (
        entry("a = f32[8] negate(p)\n v = f32[8] bitcast(a)\n b = f32[8] abs(v)"),
        ["b"],
    ),
    "transfer after transfer": (entry("a = f32[8] copy(p)\n b = f32[8] copy(a)"), []),
    "one barrier for many": (
        entry("""a = f32[8] copy(p)\n b = f32[8] copy(p)\n c = f32[8] abs(a)
                 d = f32[8] add(b, c)"""),
        ["c"],
    ),
    "leaf by leaf": (
        entry("""a = f32[8] copy(p)\n t = (f32[8], f32[8]) tuple(a, p)
                 g = f32[8] get-tuple-element(t), index=1\n b = f32[8] abs(g)"""),
        [],
    ),
    "scalar": (
        entry(
            """z = f32[] constant(0)\n sum = f32[] reduce(p, z), dimensions={0}, to_apply=plus
               half = f32[] negate(sum)""",
            PLUS,
        ),
        ["half"],
    ),
    "control edge to the other side": (
        entry("a = f32[8] abs(p)\n b = f32[8] copy(p), control-predecessors={a}"),
        ["b"],
    ),
    "control edge within a side": (
        entry("a = f32[8] abs(p)\n b = f32[8] negate(p), control-predecessors={a}"),
        [],
    ),
    "control edge from a start": (
        entry("""s = (f32[8], f32[8], u32[]) copy-start(p)
                 b = f32[8] negate(p), control-predecessors={s}\n d = f32[8] copy-done(s)"""),
        ["b"],
    ),
    "side effects across a call": (
        entry(
            """c = f32[8] call(p), to_apply=f\n t = token[] after-all()
               o = token[] outfeed(p, t), outfeed_shape=f32[8]""",
            callee("f", f"logged = f32[8] custom-call(f.p), {LOG}"),
        ),
        ["o"],
    ),
    "side effects on one side": (
        entry(f"""a = f32[8] custom-call(p), {LOG}\n b = f32[8] custom-call(p), {LOG}
                  t = (f32[8], f32[8]) tuple(b, a)"""),
        [],
    ),
    "a call that does not read": (
        entry(
            "a = f32[8] copy(p)\n c = f32[8] call(a), to_apply=f\n b = f32[8] abs(c)",
            callee("f", ""),
        ),
        ["b"],
    ),
    "a call that reads": (
        entry(
            "a = f32[8] copy(p)\n c = f32[8] call(a), to_apply=f",
            callee("f", "n = f32[8] abs(f.p)"),
        ),
        ["c"],
    ),
    "a callee's barrier serves the caller": (
        entry(
            "a = f32[8] copy(p)\n c = f32[8] call(p), to_apply=f\n b = f32[8] abs(a)",
            callee("f", "k = f32[8] copy(f.p)\n n = f32[8] abs(k)"),
        ),
        ["n"],
    ),
    "one branch leaves its result pending": (
        entry(
            """q = pred[] parameter(1)
               c = f32[8] conditional(q, p, p), true_computation=f, false_computation=g
               b = f32[8] abs(c)""",
            callee("f", "") + callee("g", "k = f32[8] copy(g.p)"),
        ),
        ["b"],
    ),
    "the next trip reads at once": (
        loop("a2 = f32[8] bitcast(a)\n b2 = f32[8] add(a, b)"),
        ["body"],
    ),
    "the next trip meets a barrier first": (
        loop("near = f32[8] copy(a)\n a2 = f32[8] bitcast(a)\n b2 = f32[8] add(near, b)"),
        ["b2", "out"],
    ),
    "transfers alone": (loop("a2 = f32[8] copy(b)\n b2 = f32[8] bitcast(a)"), []),
    "handed round, then read": (
        loop("b2 = f32[8] bitcast(a)\n a2 = f32[8] abs(b)"),
        ["body"],
    ),
}


@pytest.mark.parametrize("case", PLACES)
def test_barriers_stand_where_needed_and_each_is_needed(optimize, case):
    text, places = PLACES[case]
    module = optimize(PASS, text)
    assert barrier_places(module) == places
    for label, damaged in without_each_barrier(module):
        assert "race" in verdicts(damaged), label
    baseline = optimize(f"{PASS}{{barriers=original}}", text)
    assert simulate(module).counts["cycles"] <= simulate(baseline).counts["cycles"]


def test_one_core_waits_only_for_transfers(optimize):
    text = entry("a = f32[8] copy(p)\n b = f32[8] abs(a)\n c = f32[8] reverse(b), dimensions={0}")
    assert barrier_places(optimize(f"{PASS}{{cores=1}}", text)) == ["b"]
    assert barrier_places(optimize(f"{PASS}{{cores=2}}", text)) == ["b", "c"]


def test_the_next_tile_is_fetched_during_the_kernels():
    text = PLACES["the next trip meets a barrier first"][0]
    report = simulate(transformed(PASS, text), events=True)
    fetches, sums = ([e for e in report.events if e.name == name] for name in ("near.dma", "b2"))
    second_fetch = [event for event in fetches if "engine" in event.track][1]
    assert second_fetch.start < sums[0].start + sums[0].duration


def test_each_side_has_only_its_own_work(optimize):
    module = optimize(PASS, example("dma-specialization"))
    compute, dma = module.entry.root.callees
    work = [{i.opcode.name for i in each.instructions if i.operands} for each in (compute, dma)]
    assert work == [{"add", "tanh"}, {"copy"}]
    assert names(module.entry) == ["x.arg", "bias.arg", "launch"]
    assert "shifted.dma" not in names(dma) and "cluster_site" not in marks(find(module, "shifted"))


def test_original_has_a_barrier_after_every_kernel_and_transfer(optimize):
    module = optimize(f"{PASS}{{barriers=original}}", example("dma-specialization"))
    assert simulate(module).counts["barriers"] == 4


def test_a_slice_that_is_only_copied_goes_to_the_dma_core(optimize):
    text = entry("""a = f32[4] slice(p), slice={[0:4]}\n b = f32[4] slice(p), slice={[4:8]}
                    c = f32[4] copy(a)\n d = f32[4] copy(b)\n e = f32[4] add(b, c)""")
    module = optimize(PASS, text)
    assert {"a.dma", "b"} <= {each.name for each in module.instructions() if each.operands}
    assert count(module, "slice") == 2


def test_a_callee_that_is_also_a_reducer_stays_whole(optimize):
    text = entry(
        """z = f32[] constant(1)\n two = f32[] call(z, z), to_apply=plus
           sum = f32[] reduce(p, two), dimensions={0}, to_apply=plus""",
        PLUS,
    )
    module = optimize(PASS, text)
    reducer, called, on_dma = (find(module, name).callees[0] for name in ("sum", "two", "two.dma"))
    assert reducer.name == "plus" and len({reducer, called, on_dma}) == 3


def test_a_scalar_fusion_runs_on_every_core(optimize):
    text = entry("z = f32[] constant(1)\n f = f32[] fusion(z, z), kind=kLoop, calls=plus", PLUS)
    assert count(optimize(PASS, text), "fusion") == 2


def test_a_pinned_buffer_can_be_named_by_a_peer(optimize):
    alias = "output_to_operand_aliasing={{}: (0, {})}"
    text = entry(f"""b = b(f32[8]) custom-call(p), custom_call_target="Pin", {alias}
        t = (b(f32[8])) tuple(b)\n g = b(f32[8]) get-tuple-element(t), index=0
        u = f32[8] custom-call(g), custom_call_target="Unpin", {alias}""")
    assert marks(find(optimize(PASS, text), "b.dma")) == {"cluster_site": "b"}


def test_calls_nest_deeper_than_the_stack():
    callees = [callee("f0", "n = f32[8] abs(f0.p)")]
    callees += [
        callee(f"f{n}", f"c = f32[8] call(f{n}.p), to_apply=f{n - 1}") for n in range(1, 1500)
    ]
    text = entry("a = f32[8] copy(p)\n top = f32[8] call(a), to_apply=f1499", "".join(callees))
    report = simulate(transformed(PASS, text), values=False)
    assert (report.verdict, report.counts["barriers"]) == ("clean", 1)


@pytest.mark.parametrize("option", ["cores=0", "cores=5000", "barriers=few"])
def test_bad_options_are_refused(option):
    with pytest.raises(hlo_opt.HloError, match=option.split("=")[0]):
        hlo_opt.optimize(entry(""), f"{PASS}{{{option}}}")
