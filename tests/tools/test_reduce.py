"""`hlo-opt reduce`."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_opt
from hlo_opt.ir import Op
from hlo_opt.tools.reduce import Reducer
from hlo_opt.verify import verify
from tests.generator import modules
from tests.support import expression
from tests.tools.models import layers

FAULTY = 'custom-call({}), custom_call_target="faulty"'
SMALL = layers(4, {1: "sine({})", 2: FAULTY})


def reduced(text, is_interesting):
    def checked(candidate):
        verify(hlo_opt.parse(candidate))
        return is_interesting(candidate)

    reducer = Reducer(hlo_opt.parse(text), checked)
    reducer.run()
    return reducer


def test_one_custom_call_in_2000_lines():
    reducer = reduced(layers(400, {123: FAULTY}), lambda text: "faulty" in text)
    assert expression(reducer.best.entry.root) == "custom-call(a123)"
    assert reducer.tries < 30


def test_two_instructions_far_apart():
    text = layers(40, {3: "sine({})", 31: "abs({})"})
    best = reduced(text, lambda text: "sine(" in text and "abs(" in text).best
    assert expression(best.entry.root) == "tuple(sine(a3), abs(a31))"


def test_a_fault_that_needs_its_loop_loses_the_rest_of_the_body():
    body = layers(6, {2: "sine({})"}, True).replace("ENTRY main", "body").partition("\n")[2]
    body = body.replace("parameter(1)", "iota(), iota_dimension=0")
    text = f"""{body} cond {{ s = f32[8,8] parameter(0)  ROOT t = pred[] constant(true) }}
        ENTRY e {{ x = f32[8,8] parameter(0)  w = f32[8,8] while(x), condition=cond, body=body }}"""
    best = reduced(text, lambda text: "sine(" in text and "while(" in text).best
    assert expression(best.entry.root.callees[1].root) in ("sine(x0)", "sine(broadcast(0.0))")


@settings(max_examples=15)
@given(modules(), st.randoms())
def test_any_opcode_comes_down_to_little(text, rng):
    module = hlo_opt.parse(text)
    module.remove_unreachable_computations()
    leaves = [x for x in module.instructions() if not x.callees and x.opcode is not Op.PARAMETER]
    word = f" {rng.choice(leaves).opcode}(" if leaves else "ENTRY"
    best = reduced(text, lambda candidate: word in candidate).best
    assert word in hlo_opt.to_text(best)
    assert sum(each.opcode is not Op.PARAMETER for each in best.instructions()) <= 3


def test_another_failure_is_not_the_same_failure(cli):
    test = (
        'grep -n faulty {} | sed "s/:.*/: error: no kernel/" | grep . || echo error: other; exit 3'
    )
    done = cli("reduce", "--test", test, "-", input=SMALL)
    assert expression(hlo_opt.parse(done.stdout).entry.root) == "custom-call(a2)"
    assert "status 3, 21: error: no kernel" in done.stderr


def test_match_and_standard_input(cli):
    done = cli("reduce", "--test", "cat; exit 1", "--match", r"sine\(", "-", input=SMALL)
    assert expression(hlo_opt.parse(done.stdout).entry.root) == "sine(a1)"


def test_a_hang_can_be_the_failure(cli):
    words = "--test", "if grep -q faulty {}; then sleep 60; fi", "--timeout=1", "--max-tries=1"
    done = cli("reduce", *words, "-", input=SMALL)
    assert "runs out of time" in done.stderr and "1 tries, the limit" in done.stderr
    assert "faulty" in done.stdout


def test_sigterm_prints_the_best_so_far():
    ends_the_second_run = "test ! -e {}.1 || { kill $PPID; sleep 60; }"
    words = "reduce", "--test", f"{ends_the_second_run}; cp {{}} {{}}.1; false", "-"
    done = subprocess.run(
        [sys.executable, "-m", "hlo_opt", *words], input=SMALL, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout) == (130, SMALL)


def test_names_and_metadata_never_reach_the_shell(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("it's $(touch ran)")
    folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    (path := folder / "`touch ran`.hlo").write_text(SMALL.replace("layer2", "$(touch ran)"))
    assert cli("reduce", "--test", "! grep -q faulty {}", path, "-o", "small.hlo").exit_code == 0
    assert len(hlo_opt.parse(Path("small.hlo").read_text()).entry.instructions) == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--test=true"], 1, "no failure to keep"),
        (["--test=./no-such-program {}"], 2, "cannot be run"),
        (["--test=false", "--match=("], 2, "not a regular expression"),
        (["--test=false", "--match=a{99999999999999999999}"], 2, "not a regular expression"),
        (["--test=false", "--timeout=nan"], 2, "a number of seconds"),
        (["--test=false", "--match=absent"], 1, "never prints absent"),
    ],
)
def test_mistakes(cli, words, status, message):
    done = cli("reduce", *words, "-", input=SMALL)
    assert (done.exit_code, message in done.stderr, done.stdout) == (status, True, "")
