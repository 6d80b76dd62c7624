"""Modules that text can spell: what is accepted, what is refused, and that XLA agrees."""

from pathlib import Path

import pytest

from hlo_opt import HloError, optimize, parse
from hlo_opt.verify import verify

CALLEES = """
sum { x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] add(x, y) }
less { x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = pred[] compare(x, y), direction=LT }
neg { x = f32[4] parameter(0) ROOT y = f32[4] negate(x), sharding={replicated} }
twice { x = f32[4] parameter(0) y = f32[4] negate(x) ROOT z = f32[4] negate(y) }
idle { x = f32[4] parameter(0) spare = f32[4] abs(x) ROOT y = f32[4] negate(x) }
early { x = f32[4] parameter(0) ROOT y = f32[4] abs(x) z = f32[4] negate(y) }
shrink { x = f32[4] parameter(0) ROOT y = f32[2] slice(x), slice={[0:2]} }
stop { x = f32[4] parameter(0) ROOT y = pred[] constant(false) }
far { x = f32[4] parameter(0) ROOT y = f32[4] negate(x) }, execution_thread="far"
"""


def module_of(body):
    """An entry with parameters v, m and i. `body` may begin with `header keys |`."""
    header, _, lines = body.rpartition("|")
    start = "v = f32[4] parameter(0); m = f32[2,4] parameter(1); i = s32[] parameter(2)"
    lines = f"{start}; t = token[] after-all(); {lines}".replace("; ", "\n")
    return f"HloModule m{header and ', '}{header}\n{CALLEES}\nENTRY e {{\n{lines}\n}}"


ALIAS = "output_to_operand_aliasing={{}: (0, {})}"
PIN = f'b = b(f32[4]) custom-call(v), custom_call_target="Pin", {ALIAS}'
UNPIN = f'f32[4] custom-call(b), custom_call_target="Unpin", {ALIAS}'
SEND = "s = (f32[4], u32[], token[]) send(v, t), channel_id=1"
HOST = "channel_id=1, is_host_transfer=true"
COPY = "s = (f32[4], f32[4], u32[]) copy-start(v)"
GATHER = "all-gather(v), dimensions={0}, replica_groups="

VALID = [
    "h = bf16[4] convert(v); r = f16[4] add(v, h)",
    "r = f32[2,4]{0,1} negate(m)",
    "r = f32[<=4] negate(v)",
    "r = f32[4,2] broadcast(m), dimensions={1,0}",
    "r = f32[7] bitcast(v)",
    "k = s32[2] broadcast(i); r = f32[1,2] dynamic-slice(m, k), dynamic_slice_sizes={1,2}",
    "r = f32[4] all-reduce(v), replica_groups={{0},{1,2}}, to_apply=sum",
    f"replica_count=2, num_partitions=3 | r = f32[24] {GATHER}{{{{0,1}}}}, channel_id=1",
    f"r = f32[8] {GATHER}mesh['x'=2,'y'=4] {{'x'}}",
    f"{PIN}; r = {UNPIN}",
    f"{SEND}; r = ((f32[4], u32[], token[])) tuple(s)",
    f'{COPY}; c = () custom-call(s), custom_call_target="control_dep"; r = f32[4] copy-done(s)',
    "r = f32[4] call(v), to_apply=far",
    'r = (f32[4], (s32[])) custom-call(), custom_call_target="x", origin={({"a,(" {0,1}}, ({}))}',
    "input_output_alias={ {}: (0, {}, may-alias) } | r = s32[4] convert(v)",
]

INVALID = [
    # Shapes and attributes
    ("r = f32[5] negate(v)", "negate %r in %e: expected the result to be f32[4], found f32[5]"),
    ("r = (f32[4], f32[]) tuple(v, i)", "element {1} of the result to be s32[], found f32[]"),
    ("p = (f32[4]) tuple(v); r = f16[4] get-tuple-element(p), index=0", "found f16[4]"),
    ("x = f32[] constant(1); r = f32[4] add(v, x)", "operands of the same dimensions"),
    ("r = f32[3,4] broadcast(v), dimensions={0}", "dimension 0 of the result to be 4"),
    ("r = f32[?] negate(v)", "a bound on every dynamic dimension"),
    ("r = pred[] compare(i, i), direction=LT, type=UNSIGNED", "type=SIGNED for s32"),
    ("r = pred[4] iota(), iota_dimension=0", "a numeric result"),
    ("r = f32[4] dynamic-update-slice(v, m, i)", "update sizes for the 1 dimensions"),
    ("r = f32[4] add-dependency(v, v)", "operand 1 to be token[]"),
    ("r = token[] outfeed(v, t), outfeed_shape=f32[3]", "by outfeed_shape"),
    ('r = (f32[4], s32[]) tuple(v, i), origin={({"a"})}', "an origin for each leaf"),
    # Callees
    ("r = f32[4] sort(v), dimensions={0}, to_apply=sum", "the comparator to be pred[]"),
    ("r = s32[] reduce(i, i), dimensions={}, to_apply=sum", "initial value 0 to be f32[]"),
    ("r = f16[4] scan(v, v), dimensions={0}, num_carries=0, to_apply=sum", "to be f32[4]"),
    ("r = f32[4] while(v), condition=neg, body=neg", "the condition to be pred[]"),
    ("r = f32[4] while(v), condition=stop, body=far", "on the thread 'main', found 'far'"),
    ("r = f32[4] while(v), condition=stop, body=neg, sharding={maximal device=0}", "sharding of"),
    ("r = f32[4] conditional(i, v, v), branch_computations={neg, shrink}", "result of branch 1"),
    ("r = f32[4] fusion(v), kind=kLoop, calls=idle", "abs %spare in %idle: expected a user"),
    ("r = f32[4] fusion(v), kind=kLoop, calls=early", "root of a fusion to have no users"),
    (
        "f = f32[4] fusion(v), kind=kLoop, calls=neg; r = f32[4] fusion(f), kind=kLoop, calls=neg",
        "the only caller of %neg, found also fusion %f",
    ),
    # Asynchronous operations and channels
    (COPY, "one user, copy-done, found none"),
    (f"{COPY}; d = f32[4] copy-done(s); r = f32[4] copy-done(s)", "%d and copy-done %r"),
    ("r = f32[4] all-reduce-done(v)", "all-reduce-start as the operand, found parameter %v"),
    (
        "s = ((f32[4]), f32[4]) async-start(v), calls=twice; r = f32[4] async-done(s)",
        "a root in %twice, found negate %y",
    ),
    (f"{SEND}; r = token[] send-done(s), {HOST}", "is_host_transfer"),
    (
        f"{SEND}, is_host_transfer=true; d = token[] send-done(s), {HOST}; "
        f"q = (f32[4], u32[], token[]) recv(t), {HOST}; r = (f32[4], token[]) recv-done(q), {HOST}",
        "the same channel to the host",
    ),
    # Devices
    (f"r = f32[12] {GATHER}{{{{0,1}}}}", "2 shards, one for each device in a group, found 3"),
    (f"r = f32[8] {GATHER}{{{{0,2}}}}", "each number in [0, 2) once"),
    (f"r = f32[8] {GATHER}{{{{0,1}},{{2}}}}", "groups of one size"),
    (f"replica_count=4 | r = f32[8] {GATHER}{{{{0,1}}}}", "the module's 4 replicas, found 2"),
    (f"r = f32[8] {GATHER}{{{{0,1}}}}, use_global_device_ids=true", "a channel_id"),
    ("r = f32[4] all-to-all(v), dimensions={0}, replica_groups={{0,1,2}}", "among 3 devices"),
    ("r = f32[4] collective-permute(v), source_target_pairs={{0,1},{2,1}}", "1 to be a target"),
    (
        "one = tuple(v)  r = ((f32[4]), (f32[4])) collective-permute(one, one), source_target_pairs={{0,1}}",
        "array",
    ),
    (
        "a = f32[4] all-reduce(v), to_apply=sum; "
        "r = f32[4] all-reduce(v), constrain_layout=true, to_apply=sum",
        "constrain_layout",
    ),
    ("r = f32[4] negate(v), sharding={devices=[2,1]0,1}", "over the 1 dimensions of f32[4]"),
    ("num_partitions=2 | r = f32[4] negate(v), sharding={devices=[4]<=[4]}", "the 2 partitions"),
    # Aliasing and buffers
    (f'r = f32[3] custom-call(v), custom_call_target="x", {ALIAS}', "aliases operand 0"),
    ("input_output_alias={ {0}: (0, {}) } | r = f32[4] negate(v)", "an index into f32[4]"),
    ("input_output_alias={ {}: (1, {}, must-alias) } | r = f32[2,4]{0,1} copy(m)", "must alias"),
    (
        "input_output_alias={ {}: (0, {}) }, buffer_donor={ (0, {}) } | r = f32[4] negate(v)",
        "aliased already",
    ),
    (
        "entry_computation_layout={(f32[4], f32[2,4], s64[])->f32[4]} | r = f32[4] negate(v)",
        "parameter %i in %e: expected the shape, by entry_computation_layout, to be s64[]",
    ),
    (f"{PIN}; a = {UNPIN}; r = {UNPIN}", "the only writer of the buffer from custom-call %b"),
    (f"{PIN}; r = b(f32[4]) copy(b)", "no buffers"),
    (f'{PIN}; r = f32[] custom-call(b), custom_call_target="x"', "each buffer in the operands"),
]

MEANINGLESS = [
    ("x = f32[2,4]{1,1} copy(m); r = f32[2,4] copy(x)", "a layout that lists each dimension once"),
    ("r = f32[4] sort(v), dimensions={-1}, to_apply=less", "one of 1 dimensions, found {-1}"),
    ("r = f32[2] while(v), condition=stop, body=shrink", "the body to be f32[4], found f32[2]"),
    ("r = f32[4] fusion(v, v), kind=kLoop, calls=neg", "2 parameters in the callee, found 1"),
]
"""XLA lets these pass, but they mean nothing and no pass could work on them."""


@pytest.mark.parametrize("body", VALID)
def test_valid_module_comes_through_unchanged(body):
    assert optimize(module_of(body), "hlo-verifier") == optimize(module_of(body))


@pytest.mark.parametrize(("body", "message"), INVALID + MEANINGLESS)
def test_invalid_module_is_refused(body, message):
    module = parse(module_of(body))
    with pytest.raises(HloError) as caught:
        verify(module)
    assert message in caught.value.message
    assert caught.value.line


def test_xla_gives_the_same_verdicts(xla):
    xla.verify(xla.parse((Path(__file__).parents[1] / "inference/every_opcode.hlo").read_text()))
    for body in VALID + [body for body, _ in MEANINGLESS]:
        xla.verify(xla.parse(module_of(body)))
    for body, _ in INVALID:
        with pytest.raises(xla.XlaError) as caught:
            xla.verify(xla.parse(module_of(body)))
        assert "Syntax error" not in str(caught.value) or "alias" in str(caught.value), body


def test_message_points_at_the_instruction():
    with pytest.raises(HloError) as caught:
        optimize("ENTRY e {\n  p = f32[2] parameter(0)\n  r = s32[2] abs(p)\n}", "hlo-verifier")
    assert str(caught.value).startswith("<string>:3:3: error: ")
    assert "abs %r in %e: expected the result to be f32[2], found s32[2]" in str(caught.value)


def test_programs_from_jax_are_accepted(shared):
    paths = sorted(shared.glob("corpus/jax/*.hlo"), key=lambda path: path.stat().st_size)[:20]
    assert paths
    for path in paths:
        verify(parse(path.read_text()))
