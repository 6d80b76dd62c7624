import json

import numpy as np
import pytest

import hlo_opt
from hlo_opt.interpret import random_arguments
from hlo_opt.simulate import simulate
from tests.passes.buffers.programs import program
from tests.passes.buffers.test_copy_insertion import (
    DONATED,
    PUT,
    READ_FIRST,
    READ_LATER,
    SCHEDULED,
    loop,
    module_text,
)


def run(text, **settings):
    return simulate(hlo_opt.parse(text), **settings)


@pytest.mark.parametrize(
    ("body", "header", "verdict"),
    [
        (READ_FIRST, "", "clean"),
        (READ_LATER, "", "overwritten-read"),
        (f"t = A negate(x)\nv = s32[2,4] bitcast(t)\np = {PUT}(t, u, i)\nr = s32[2,4] abs(v)", "", "overwritten-read"),
        (f"ROOT p = {PUT}(x, u, i)", "", "read-only-write"),
        (f"ROOT p = {PUT}(x, u, i)", DONATED, "clean"),
        ("ROOT r = A reverse(x), dimensions={0}", DONATED, "overwritten-read"),
        ("t = A negate(x)\nROOT o = (A, A) tuple(t, t)", "", "shared-result"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("values", [True, False])
def test_verdicts(body, header, verdict, values):
    assert run(module_text(body, SCHEDULED + header), values=values).verdict == verdict


def test_the_command_names_both_instructions_and_their_lines(cli):
    text = module_text(READ_LATER, SCHEDULED)
    result = cli("simulate", "--json", "-", input=text)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"]) == (1, "overwritten-read")
    lines = {each["role"]: text.splitlines()[each["line"] - 1] for each in found["involved"]}
    assert "add(t, p)" in lines["reader"]
    assert "dynamic-update-slice" in lines["writer"]
    assert "<stdin>:9: reader: %o (add)" in cli("simulate", "-", input=text).stdout


def test_a_clean_run_gives_counts(cli):
    result = cli("simulate", "--json", "--no-values", "-", input=module_text(READ_FIRST, SCHEDULED))
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"]) == (0, "clean")
    assert (found["kernels"], found["in_place_writes"], found["copies"]) == (3, 1, 0)


def test_a_loop_that_swaps_its_state_has_a_hazard():
    assert run(loop("ROOT t = tuple(next, b, a)", SCHEDULED)).verdict == "shared-result"


def test_a_seed_finds_the_order_that_an_unscheduled_module_leaves_open():
    verdicts = {run(module_text(READ_FIRST), seed=seed).verdict for seed in range(8)}
    assert verdicts == {"clean", "overwritten-read"}


def test_call_sites_of_one_computation_have_their_own_buffers():
    callee = "f { p = A parameter(0)\n ROOT n = A negate(p) }"
    body = "a = A call(x), to_apply=f\nb = A call(x), to_apply=f\nROOT c = A add(a, b)"
    assert run(module_text(body, SCHEDULED, callee)).verdict == "clean"


def test_a_branch_that_is_not_taken_still_ties_buffers():
    branches = "keep { ROOT k = A parameter(0) }\nnew { p = A parameter(0)\n n = A abs(p) }"
    body = """t = A negate(x)
        one = s32[] constant(1)
        c = A conditional(one, t, t), branch_computations={keep, new}
        ROOT o = A add(c, t)"""
    assert run(module_text(body, SCHEDULED, branches)).verdict == "overwritten-read"


@pytest.mark.parametrize("seed", range(10))
def test_a_clean_run_gives_the_interpreters_results(seed):
    module = hlo_opt.parse(program(seed, scheduled=True))
    expected = hlo_opt.evaluate(module, random_arguments(module, seed))
    hlo_opt.run_passes(module, "copy-insertion")
    assert np.array_equal(simulate(module, seed=seed).results, expected)


def test_a_module_too_large_for_values_says_what_to_do(cli):
    text = "ENTRY e { p = f32[100000,100000] parameter(0)\n n = f32[100000,100000] negate(p) }"
    assert "--no-values" in cli("simulate", "-", input=text).stderr
    assert cli("simulate", "--no-values", "-", input=text).exit_code == 0
