"""The canonical form: what it forgets, what it keeps, and that it stays as people committed it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hlo_opt
from hlo_opt.ir.devices import Iota, list_devices
from hlo_opt.text.write.styles import PrintOptions
from hlo_opt.tools.line_diff import unified_diff
from hlo_opt.verify import verify
from tests.disguise import disguised
from tests.generator import modules
from tests.tools.models import layers

EXAMPLE = Path(__file__).parents[2] / "examples/canonical"


def canonical(text):
    return hlo_opt.optimize(text, style="canonical")


def changed_lines(a, b):
    diff = unified_diff(canonical(a), canonical(b), "", "", 0)[2:]
    return [line for line in diff if line[0] != "@"]


def entry(lines, header=""):
    return f"HloModule m{header}\nENTRY e {{\n x = f32[4] parameter(0)\n{lines}\n}}"


@given(modules(), st.integers(0, 99))
def test_it_is_a_valid_fixed_point_whatever_the_names_and_order(text, seed):
    printed = canonical(text)
    verify(hlo_opt.parse(printed))
    assert canonical(printed) == printed == canonical(disguised(text, seed))


@given(modules(effects=False))
def test_it_computes_the_same(text):
    from hlo_opt.interpret import arrays_in, random_arguments

    def results(module):
        value = hlo_opt.evaluate(module, random_arguments(module, 0))
        return [array.tobytes() for _, array in arrays_in(value)]

    assert results(hlo_opt.parse(canonical(text))) == results(hlo_opt.parse(text))


def test_printing_leaves_the_module_alone():
    module = hlo_opt.parse(layers(2))
    before = hlo_opt.to_text(module)
    hlo_opt.to_text(module, "canonical", PrintOptions(masks=("a",)))
    assert hlo_opt.to_text(module) == before


@pytest.mark.parametrize("shared_weights", [False, True])
@pytest.mark.parametrize("where", [0, 7, 19])
@pytest.mark.parametrize(("edit", "most"), [("abs({})", 3), ("tanh({})", 7), ("add({0}, {0})", 9)])
def test_an_edit_in_one_layer_stays_there(shared_weights, where, edit, most):
    base = layers(20, shared_weights=shared_weights)
    edited = layers(20, {where: edit}, shared_weights)
    assert 3 <= len(changed_lines(base, edited)) <= most


def test_unread_instructions_that_look_alike_are_ordered_by_the_graph():
    lines = [f"{name} = f32[4] sine(x)" for name in "abc"]
    lines += [f"n{name} = f32[4] negate({name})" for name in "abc"]
    lines += ["ea = f32[4] exponential(a)", "eb = f32[4] exponential(b)"]
    text = entry("\n".join([*lines, "ROOT r = f32[4] abs(x), control-predecessors={na, nb, nc}"]))
    assert len({canonical(disguised(text, seed)) for seed in range(20)}) == 1


@given(st.randoms(use_true_random=False))
def test_and_so_are_random_graphs_of_them(rng):
    names, lines = ["x"], []
    for number in range(rng.randint(2, 12)):
        operation = rng.choice(["negate({})", "negate({})", "add({}, {})"])
        lines.append(f"v{number} = f32[4] {operation.format(*rng.choices(names, k=2))}")
        names.append(f"v{number}")
    text = entry("\n".join([*lines, "ROOT r = f32[4] abs(x)"]))
    assert len({canonical(disguised(text, seed)) for seed in range(5)}) == 1


def test_unused_computations_that_look_alike_are_ordered_by_what_they_share():
    text = "".join(f"{name} {{ ROOT c = f32[] constant(1) }}\n" for name in ("own", "common"))
    for name, callee in (("a", "own"), ("b", "common"), ("c", "common"), ("ENTRY e", "common")):
        text += f"{name} {{ ROOT r = f32[] call(), to_apply={callee} }}\n"
    assert len({canonical(disguised(text, seed)) for seed in range(10)}) == 1


def test_a_schedule_is_kept_and_does_not_touch_the_names():
    a, b, root = "a = f32[4] sine(x)", "b = f32[4] cosine(x)", "ROOT r = f32[4] add(a, b)"
    one, other = (
        canonical(entry("\n".join(lines), ", is_scheduled=true")).splitlines()
        for lines in ([a, b, root], [b, a, root])
    )
    assert "= f32[4]{0} sine(" in one[4] and "cosine(" in other[4]
    assert sorted(one) == sorted(other)


CALL = 'f32[4] custom-call(x), custom_call_target="k", '
GATHER = "f32[8] all-gather(x), dimensions={0}, replica_groups="


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (CALL + 'backend_config={"a":{"c":2,"d":3}}', CALL + 'backend_config={"a":{"d":3,"c":2}}'),
        (CALL + 'backend_config={"a":1}', CALL + r'backend_config="{ \"a\": 1 }"'),
        (CALL + 'frontend_attributes={a="1",b="2"}', CALL + 'frontend_attributes={b="2",a="1"}'),
        (CALL + 'sharding={replicated metadata={op_name="a"}}', CALL + "sharding={replicated}"),
        (CALL + "sharding={devices=[4]0,2,1,3}", CALL + "sharding={devices=[4]<=[2,2]T(1,0)}"),
        (CALL + 'origin={{"old.1"}}', CALL + 'origin={{"old.2"}}'),
        (GATHER + "{{1,3},{0,2}}", GATHER + "[2,2]<=[2,2]T(1,0)"),
        (GATHER + "mesh['a'=2,'b'=2] {'b'}", GATHER + "{{0,1},{2,3}}"),
    ],
)
def test_spellings_of_one_thing_print_alike(a, b):
    assert canonical(entry(f"y = {a}")) == canonical(entry(f"y = {b}"))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("f32[] constant(0)", "f32[] constant(-0)"),
        ("f32[4]{0} negate(x)", "f32[4]{0:S(1)} negate(x)"),
        ("f32[4] subtract(x, f32[4] sine(x))", "f32[4] subtract(f32[4] sine(x), x)"),
        (CALL + 'backend_config={"a":[1,2]}', CALL + 'backend_config={"a":[2,1]}'),
        (CALL + 'backend_config={"a":1e999}', CALL + 'backend_config={"a":2e999}'),
        (CALL + "backend_config={a = 1 : i8}", CALL + "backend_config={a = 2 : i8}"),
        (GATHER + "{{0,1},{2,3}}", GATHER + "{{1,0},{2,3}}"),
        (GATHER + "{{0,1}}, channel_id=1", GATHER + "{{0,1}}, channel_id=2"),
    ],
)
def test_different_things_do_not(a, b):
    assert canonical(entry(f"y = {a}")) != canonical(entry(f"y = {b}"))


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.randoms())
def test_any_iota_equals_its_list(dims, rng):
    order = rng.sample(range(len(dims)), len(dims))
    listed = list_devices(Iota(tuple(dims), tuple(order)))
    spellings = f"<={dims}T({str(order)[1:-1]})", ",".join(map(str, listed))
    line = f"y = {CALL}sharding={{devices=[{len(listed)}]%s}}"
    if len(listed) > 1:
        assert len({canonical(entry(line % each.replace(" ", ""))) for each in spellings}) == 1


def test_the_fingerprint_is_dropped():
    header = ', frontend_attributes={fingerprint_before_lhs="abc"}'
    assert canonical(entry("", header)) == canonical(entry(""))


@pytest.mark.parametrize("style", ["long", "canonical"])
@pytest.mark.parametrize("mask", ["kernels.body", "body"])
def test_mask(cli, style, mask):
    text = entry(f'y = {CALL}backend_config={{"kernels":[{{"body":"x"}}],"nobody":"y"}}')
    printed = cli("-", f"--print={style}", f"--mask={mask}", input=text).stdout
    assert 'backend_config={"kernels":[{"body":""}],"nobody":"y"}' in printed


def test_names_and_order_are_those_that_people_have_committed():
    """If this fails, so does every user's `git diff` of a golden file: see docs/ci.md."""
    text = canonical(layers(6, {2: "tanh({})"})) + canonical(layers(6, shared_weights=True))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "31350b9f4feae696"


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_bytes_do_not_depend_on_the_hash_seed(seed):
    words = [sys.executable, "-m", "hlo_opt", "--print=canonical", "--mask=path", "input.hlo"]
    printed = subprocess.check_output(words, cwd=EXAMPLE, env=os.environ | {"PYTHONHASHSEED": seed})
    assert printed == (EXAMPLE / "expected.hlo").read_bytes()


def test_xla_accepts_it(shared, xla):
    text = (shared / "corpus/jax/shard_collectives.after.hlo").read_text()
    assert canonical(text) == canonical(disguised(text))
    xla.verify(xla.parse(canonical(text)))
