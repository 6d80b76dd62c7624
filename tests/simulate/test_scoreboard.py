import pytest

import hlo_opt
from hlo_opt.simulate import simulate
from tests.synchronization.support import allocated, example, verdicts

P = "p = f32[32] parameter(0) | r0-1", "q = f32[32] parameter(1) | r2-3"


def module_of(*lines):
    return hlo_opt.parse(allocated(*P, *lines, header=', frontend_attributes={swsb_tokens="4"}'))


def send(name, operand, result, waits, target="MoveToHost"):
    return (
        f'{name} = f32[32] custom-call({operand}), custom_call_target="{target}" |{result}|{waits}'
    )


def inserted(name, operation, waits=""):
    return f"{name} = token[] after-all() | | {waits} | {operation}"


A = "a = f32[32] abs(p) | r4-5"
S = send("a", "p", "r4-5", "$1")
READ, OVERWRITE = "b = f32[32] abs(a) | r6-7 |", "b = f32[32] abs(q) | r0-1 |"
CASES = [
    ("raw", [A, READ]),
    ("raw", [A, READ + "F@2"]),
    ("raw", [A, READ + "I@1"]),
    ("clean", [A, READ + "A@1"]),
    ("raw", [S, READ + "$1.src"]),
    ("clean", [S, READ + "$1.dst"]),
    ("raw", [S, send("later", "p", "r8-9", "$2"), READ + "$2.dst"]),
    ("clean", [S, send("later", "p", "r8-9", "$1"), READ]),
    ("clean", [S, inserted("sync", "sync.allwr $1 $2"), READ]),
    ("waw", [A, "b = f32[32] sqrt(q) | r5-6"]),
    ("clean", [A, "b = f32[32] abs(q) | r5-6"]),
    ("waw", [S, send("b", "q", "r4-5", "$2")]),
    ("war", [A, "b = f32[32] sqrt(q) | r0-1"]),
    ("war", [S, OVERWRITE]),
    ("war", [S, send("b", "q", "r0-1", "$2", "net")]),
    ("clean", [S, send("b", "q", "r0-1", "$2")]),
    ("pvc-war", [S, OVERWRITE + "$1.src"]),
    ("clean", [S, OVERWRITE + "$1.dst"]),
    ("clean", [S, inserted("m", "mov.F r0", "$1.src"), inserted("n", "mov.F r1"), OVERWRITE]),
    ("pvc-war", [S, inserted("m", "mov.F r0"), inserted("n", "mov.F r1", "$1.src"), OVERWRITE]),
    ("pvc-war", [S, inserted("m", "mov.F r0", "$1.src"), inserted("n", "mov.F r9"), OVERWRITE]),
    ("pvc-war", [S, inserted("m", "mov.I r0", "$1.src"), inserted("n", "mov.I r1"), OVERWRITE]),
    ("clobber", [A, "x = f32[32] abs(q) | r5-6", READ + "F@1"]),
]


@pytest.mark.parametrize(("verdict", "lines"), CASES)
def test_verdicts(verdict, lines):
    report = simulate(module_of(*lines))
    assert report.verdict == verdict
    if report.hazard:
        involved = {each["name"]: each["line"] for each in report.as_json()["involved"]}
        assert (involved["a"], involved["b"]) == (5, 4 + len(lines))


@pytest.mark.parametrize(
    "line",
    [
        A + "| F@0",
        A + "| F@8",
        A + "| F@1 I@1",
        A + "| $1.src $2.src",
        A + "| $4.dst",
        A + "| $1",
        A + "| soon",
        send("a", "p", "r4-5", ""),
        send("a", "p", "r4-5", "$1 $2.dst"),
        "a = (f32[32]) tuple(p) | | F@1",
        inserted("a", "sync.allrd $7"),
        inserted("a", "sync.bar"),
    ],
)
def test_what_cannot_be_encoded(line):
    assert simulate(module_of(line)).verdict == "encoding"


def test_a_later_send_does_not_help_if_the_read_may_be_suppressed():
    def verdict(previous):
        lines = "x = f32[16] parameter(2) | r9", send("a", "x", "r4-5", "$1")
        lines += send("later", "q", "r6-7", "$2"), inserted("sync", "sync.allrd $1 $2")
        return simulate(module_of(*lines, previous, "b = f32[16] abs(x) | r9")).verdict

    assert verdict("c = f32[16] abs(x) | r10") == "pvc-war"
    assert verdict("c = f32[32] abs(q) | r10-11") == "clean"


def test_counts():
    counts = simulate(module_of(S, READ + "$1.dst")).counts
    # The send reads for 8 + 2 cycles and finishes 150 later; the result of F takes 10.
    assert (counts["waits"], counts["stalls"], counts["cycles"]) == (1, 159, 170)


def test_a_loop_that_leaves_its_state_elsewhere_clobbers():
    text = example("scoreboard-loop", "expected")
    moved = text.replace('$31.dst",swsb_reg="r0 r1-4"', '$31.dst",swsb_reg="r0 r11-14"')
    assert simulate(hlo_opt.parse(moved)).verdict == "clobber"


def test_branches_that_disagree_clobber():
    text = """
    f { x = f32[4] parameter(0)\n ROOT y = f32[4] abs(x) }
    ENTRY main {
      q = pred[] parameter(0)\n a = f32[4] parameter(1)
      ROOT c = f32[4] conditional(q, a, a), true_computation=f, false_computation=f
    }"""
    head, _, tail = hlo_opt.optimize(text, "software-scoreboard").rpartition('swsb_reg="r0"}\n}')
    assert verdicts(hlo_opt.parse(head + 'swsb_reg="r7"}\n}' + tail)) == {"clean", "clobber"}
