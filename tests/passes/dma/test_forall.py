import pytest

import hlo_opt
from hlo_opt.simulate import simulate
from tests.support import expression, find
from tests.synchronization.support import example, marks, transformed

BANDS = example("dma-parallel-loop")
"""Eight iterations, whose body needs a barrier for a matrix that the DMA core fetches."""
UNSTAGED = BANDS.replace("dot(pair, staged)", "dot(pair, matrix)")


def on(cores, barriers="minimal"):
    return f"specialize-dma-code{{cores={cores}, barriers={barriers}}}"


def test_each_core_starts_at_its_index_and_the_dma_core_at_zero(optimize):
    module = optimize(on(4), BANDS)
    assert expression(find(module, "bands.first")) == "add(0, multiply(custom-call(), 2))"
    assert expression(find(module, "bands.first.dma")) == "add(0, multiply(0, 2))"
    assert expression(find(module, "below").operands[1]) == "8"
    assert marks(find(module, "bands")) == {"cluster_outputs": "3"}


@pytest.mark.parametrize(("cores", "rounds"), [(1, 8), (2, 4), (8, 1)])
def test_the_body_meets_its_barrier_once_a_round(optimize, cores, rounds):
    assert simulate(optimize(on(cores), BANDS)).counts["barriers"] == rounds + 1


@pytest.mark.parametrize("cores", [3, 5, 11])
def test_uneven_trips_are_refused_only_if_the_body_has_a_barrier(optimize, cores):
    assert simulate(optimize(on(cores), UNSTAGED)).counts["barriers"] == 1
    message = f"divergent barrier in forall 'bands': 8 iterations do not divide among {cores} cores"
    for passes, text in ((on(cores), BANDS), (on(cores, "original"), UNSTAGED)):
        with pytest.raises(hlo_opt.HloError, match=message) as caught:
            transformed(passes, text)
        assert "bands = " in text.splitlines()[caught.value.line - 1]


ACCEPTED = {
    "no trips": [("all = s32[] constant(16)", "all = s32[] constant(-2)")],
    "a later start": [("origin = s32[] constant(0)", "origin = s32[] constant(8)")],
    "another counter type": [("s32[]", "s64[]")],
    "the increment is read": [
        ("  ROOT carried", "  spare = s32[] negate(below)\n  ROOT carried"),
    ],
    "the first value of the output is pending": [
        ("blank = f32[16,8] parameter(2)", "blank = f32[16,8] reverse(p), dimensions={0}"),
    ],
    "a scalar reads a private result": [
        (
            "  filled =",
            """  corner = f32[1,1] slice(image), slice={[0:1], [0:1]}
            first = f32[] reshape(corner)\n flipped = f32[] negate(first)
            spread = f32[2,8] broadcast(flipped), dimensions={}\n  filled =""",
        ),
        ("(images, image,", "(images, spread,"),
    ],
    "a copy of a private result": [
        ("  filled =", "  kept = f32[2,8] copy(image)\n  filled ="),
        ("(images, image,", "(images, kept,"),
    ],
    "a control edge into the loop": [("body=band,", "body=band, control-predecessors={m},")],
    "the body serves an ordinary loop too": [
        (
            "  ROOT stored = f32[16,8] copy(whole)",
            """  anew = (s32[], f32[16,8], f32[8,8], f32[16,8]) tuple(origin, whole, m, blank)
            ROOT w = (s32[], f32[16,8], f32[8,8], f32[16,8]) while(anew), condition=test, body=band""",
        )
    ],
}


def edited(text, edits):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("barriers", ["minimal", "original"])
@pytest.mark.parametrize("case", ACCEPTED)
def test_values_are_kept(optimize, case, barriers):
    module = optimize(on(2, barriers), edited(BANDS, ACCEPTED[case]))
    assert "cluster_outputs" in marks(find(module, "bands"))


def test_the_old_trip_count_is_dropped(optimize):
    config = 'backend_config={"known_trip_count":{"n":"8"},"other":1}'
    module = optimize(on(2), BANDS.replace("body=band,", f"body=band, {config},"))
    assert find(module, "bands").attrs["backend_config"] == '{"other":1}'


REFUSED = {
    "must be `counter < constant`": [("direction=LT", "direction=LE")],
    "must start at a constant": [("origin = s32[] constant(0)", "origin = s32[] parameter(3)")],
    "must grow by a positive constant": [("add(top, height)", "add(top, left)")],
    "would overflow s8 on 4 cores": [("s32[]", "s8[]"), ("constant(16)", "constant(126)")],
    "a tuple with no other user": [
        ("  whole =", "  peek = s32[] get-tuple-element(begin), index=0\n  whole ="),
    ],
    "used after the loop": [
        ("  whole =", "  n = s32[] get-tuple-element(bands), index=0\n k = s32[] abs(n)\n whole ="),
    ],
    "element 2 is no counter, invariant or output": [("points, matrix, f", "points, staged, f")],
    "the output at element 3 is read in the loop": [("slice(points,", "slice(images,")],
    "holds the call 'c'": [("  left =", "  c = pred[] call(state), to_apply=test\n  left =")],
    "'o' has a side effect": [
        ("  left =", "  t = token[] after-all()\n  o = token[] outfeed(matrix, t)\n  left ="),
    ],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_loops_are_refused_with_the_reason(reason):
    with pytest.raises(hlo_opt.HloError, match="'bands' is not a simple parallel loop") as caught:
        transformed(on(4), edited(BANDS, REFUSED[reason]))
    assert reason in caught.value.message


def test_a_transfer_of_one_cores_data_is_refused():
    fetch = "s = (f32[2,8], f32[2,8], u32[]) copy-start(pair)\n d = f32[2,8] copy-done(s)\n"
    message = "transfer 's' in forall 'bands' depends on the core index"
    with pytest.raises(hlo_opt.HloError, match=message):
        transformed(on(4), BANDS.replace("  staged =", f"{fetch}  staged ="))
