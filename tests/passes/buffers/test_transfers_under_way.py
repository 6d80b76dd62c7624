"""Copy insertion where a loop carries, or the entry returns, a transfer that is under way."""

import pytest

import hlo_opt
from hlo_opt.simulate import simulate
from tests.support import find

RELAY = """HloModule relay, num_partitions=2
more { s = STATE parameter(0)  n = s32[] get-tuple-element(s), index=0  three = s32[] constant(3)
  go = pred[] compare(n, three), direction=LT }
pass_on { s = STATE parameter(0)  t = token[] after-all()
  sent = token[] send-done(s#1), channel_id=1
  arrived = (f32[4], token[]) recv-done(s#2), channel_id=2
  out = FLIGHT send(arrived#0, t), channel_id=1
  in = FLIGHT recv(t), channel_id=2
  one = s32[] constant(1)  next = s32[] add(s#0, one)  again = STATE tuple(next, out, in) }
ENTRY e { x = f32[4] parameter(0)  t = token[] after-all()  zero = s32[] constant(0)
  first_out = FLIGHT send(x, t), channel_id=1  first_in = FLIGHT recv(t), channel_id=2
  start = STATE tuple(zero, first_out, first_in)
  loop = STATE while(start), condition=more, body=pass_on
  last_out = token[] send-done(loop#1), channel_id=1
  last_in = (f32[4], token[]) recv-done(loop#2), channel_id=2
  y = f32[4] get-tuple-element(last_in), index=0 }"""
RELAY = RELAY.replace("STATE", "(s32[], FLIGHT, FLIGHT)")


def test_received_data_is_copied_only_once_it_has_arrived(optimize):
    module = optimize("copy-insertion", spelled_out(RELAY))
    copy = find(module, "out").operands[0]
    assert copy.operands[0].operands[0].name == "arrived"


SUMMING = """HloModule m, is_scheduled=true, num_partitions=2
more { s = STATE parameter(0)  three = s32[] constant(3)
  go = pred[] compare(s#0, three), direction=LT }
add_up { s = STATE parameter(0)  t = token[] after-all()
  arrived = (f32[4], token[]) recv-done(s#1), channel_id=2
  in = FLIGHT recv(t), channel_id=2
  late = f32[4] add(arrived#0, s#2)
  one = s32[] constant(1)  next = s32[] add(s#0, one)  again = STATE tuple(next, in, late) }
ENTRY e { x = f32[4] parameter(0)  t = token[] after-all()  zero = s32[] constant(0)
  first = FLIGHT recv(t), channel_id=2  start = STATE tuple(zero, first, x)
  loop = STATE while(start), condition=more, body=add_up
  last = (f32[4], token[]) recv-done(loop#1), channel_id=2 }"""
RETURNED = """HloModule m, is_scheduled=true, input_output_alias={ {0,0}: (0, {}) }
ENTRY e { x = f32[4] parameter(0)  t = token[] after-all()  in = FLIGHT recv(t), channel_id=1
  late = f32[4] negate(x)  out = (FLIGHT, f32[4]) tuple(in, late) }"""
STARTED = """HloModule m, is_scheduled=true, input_output_alias={ {0}: (0, {}) }
ENTRY e { x = f32[4] parameter(0)  y = f32[4] parameter(1)
  ROOT in = (f32[4], f32[4], u32[]) copy-start(y)
  late = f32[4] negate(x)  done = f32[4] copy-done(in) }"""

WRAPPED = """put { x = f32[4] parameter(0)  u = f32[1] parameter(1)  at = s32[] constant(1)
  new = f32[4] dynamic-update-slice(x, u, at) }
ENTRY e { x = f32[4] parameter(0)  u = f32[1] parameter(1)
  start = ((f32[4], f32[1]), f32[4], u32[]) call-start(x, u), to_apply=put
  done = f32[4] call-done(start) }"""


def spelled_out(text):
    return text.replace("STATE", "(s32[], FLIGHT, f32[4])").replace(
        "FLIGHT", "(f32[4], u32[], token[])"
    )


@pytest.mark.parametrize("text", [RELAY, SUMMING, WRAPPED], ids=["relay", "summing", "wrapped"])
def test_simplify_leaves_the_copies_of_a_scheduled_dump(optimize, text):
    dump = hlo_opt.optimize(spelled_out(text), "hlo-trivial-scheduler,copy-insertion")
    assert simulate(optimize("simplify", dump, True), values=False).verdict == "clean"


@pytest.mark.parametrize("text", [SUMMING, RETURNED, STARTED], ids=["loop", "recv", "copy-start"])
def test_what_a_transfer_would_overwrite_is_copied_before_it_starts(optimize, text):
    module = optimize("copy-insertion", spelled_out(text), True)
    assert find(module, "in").control_predecessors == (find(module, "late").operands[0],)
    assert not hlo_opt.run_passes(module, "copy-insertion")
