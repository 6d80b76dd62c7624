import pytest
from hypothesis import settings

import hlo_opt
from hlo_opt.simulate import simulate
from tests.passes.schedule.programs import PRODUCT, entry, in_order, peak, tangle
from tests.support import count, find, names

CREATE, JOIN = "async-collective-creator", "convert-async-collectives-to-sync"
HIDE = "latency-hiding-scheduler"
HEADER = "is_scheduled=true, replica_count=2"
GROUPS = "replica_groups={{0,1}}"
PAIRS = "source_target_pairs={{0,1},{1,0}}"
INPUT = "p = f32[4] parameter(0)\nx = f32[4] negate(p)\ny = f32[4] sine(p)\n"

COLLECTIVES = [
    f"f32[4] all-reduce(x), {GROUPS}, to_apply=sum",
    f"(f32[4], f32[4]) all-reduce(x, y), {GROUPS}, to_apply=sum",
    f"f32[8] all-gather(x), {GROUPS}, dimensions={{0}}, sharding={{replicated}}",
    f"(f32[8], f32[8]) all-gather(x, y), {GROUPS}, dimensions={{0}}",
    f"f32[4] collective-permute(x), {PAIRS}",
    f'f32[2] reduce-scatter(x), {GROUPS}, dimensions={{0}}, to_apply=sum, frontend_attributes={{a="b"}}',
    f"f32[4] all-to-all(x), {GROUPS}, dimensions={{0}}",
    f"(f32[4], f32[4]) all-to-all(x, y), {GROUPS}",
    f"f32[4] collective-broadcast(x), {GROUPS}",
]


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_splitting_and_joining_are_inverse(optimize, collective):
    text = entry(f"{INPUT}ROOT c = {collective}", HEADER)
    split = optimize(CREATE, text)
    assert names(split.entry)[-2:] == ["c-start", "c-done"]
    joined = optimize(JOIN, hlo_opt.to_text(split))
    assert hlo_opt.to_text(joined) == hlo_opt.optimize(text)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_xla_accepts_the_pairs(xla, collective):
    xla.verify(xla.parse(hlo_opt.optimize(entry(f"{INPUT}ROOT c = {collective}", HEADER), CREATE)))


def test_collectives_are_chosen_by_kind_and_size(optimize):
    text = entry(f"{INPUT}a = {COLLECTIVES[0]}\nb = {COLLECTIVES[2]}", HEADER)
    for options in ("only=all-gather+all-to-all", "min-size=17"):
        assert names(optimize(f"{CREATE}{{{options}}}", text).entry)[3:] == [
            "a",
            "b-start",
            "b-done",
        ]
    with pytest.raises(hlo_opt.HloError, match="did you mean 'all-reduce'"):
        hlo_opt.optimize(text, CREATE + "{only=allreduce}")


def test_control_edges_go_to_the_start_and_from_the_done(optimize):
    body = f"""{INPUT}c = {COLLECTIVES[0]}, control-predecessors={{y}}
      z = f32[4] cosine(p), control-predecessors={{c}}
      ROOT r = f32[4] add(c, z)"""
    module = optimize(CREATE, entry(body, HEADER))
    assert find(module, "c-start").control_predecessors == (find(module, "y"),)
    assert find(module, "z").control_predecessors == (find(module, "c-done"),)
    module = optimize(f"{CREATE},{JOIN}", entry(body, HEADER))
    assert [each.opcode.name for each in find(module, "z").control_predecessors] == ["all-reduce"]


def test_a_start_that_works_in_place_gets_a_copy_of_what_is_read_later(optimize):
    text = entry(f"{INPUT}c = {COLLECTIVES[0]}\nROOT r = f32[4] add(c, x)", HEADER)
    assert count(optimize(f"copy-insertion,{CREATE}", text), "copy") == 1


def test_an_all_reduce_into_another_memory_space_cannot_work_in_place(optimize):
    body = f"{INPUT}c = {COLLECTIVES[0].replace('[4]', '[4]{0:S(1)}')}\nROOT r = f32[4] add(c, y)"
    assert count(optimize(f"copy-insertion,{CREATE}", entry(body, HEADER)), "all-reduce") == 1


def test_a_pair_that_overlaps_work_is_joined_only_on_request(optimize):
    def text(first="", second=""):
        body = f"""{INPUT}start = f32[4] all-reduce-start(x), {GROUPS}, to_apply=sum
          z = f32[4] cosine(p){first}
          done = f32[4] all-reduce-done(start){second}
          ROOT r = f32[4] add(done, z)"""
        return entry(body, HEADER)

    assert count(optimize(JOIN, text()), "all-reduce") == 0
    assert count(optimize(JOIN + "{overlapped=true}", text()), "all-reduce") == 1
    held = text(", control-predecessors={start}", ", control-predecessors={z}")
    assert count(optimize(JOIN + "{overlapped=true}", held), "all-reduce") == 0


def test_a_permute_of_tuples_has_no_synchronous_form():
    both = "((f32[4]), (f32[4]))"
    body = f"""p = (f32[4]) parameter(0)
      start = ({both}, {both}) collective-permute-start(p, p), {PAIRS}
      ROOT done = {both} collective-permute-done(start)"""
    text = hlo_opt.optimize(entry(body, HEADER))
    assert hlo_opt.optimize(text, JOIN) == text


def gathered_weights(layers):
    """Each layer gathers its weights just before it needs them."""
    lines = ["h0 = f32[16,16] parameter(0)"]
    for n in range(layers):
        lines.append(f"part{n} = f32[8,16] parameter({n + 1})")
        lines.append(f"w{n} = f32[16,16] all-gather(part{n}), {GROUPS}, dimensions={{0}}")
        lines.append(f"h{n + 1} = f32[16,16] dot(h{n}, w{n}), {PRODUCT}")
    return entry("\n".join(lines), HEADER)


def test_the_next_layers_weights_are_gathered_during_this_one(optimize):
    module = optimize(f"{CREATE},{HIDE}{{link-latency=5e-7}}", gathered_weights(5))
    for n in range(1, 5):
        assert in_order(module, f"w{n}-start", f"h{n}", f"w{n}-done")
    assert peak(module) == peak(gathered_weights(5)) + 1024


def test_no_more_is_overlapped_than_the_limit_has_room_for(optimize):
    text = hlo_opt.optimize(gathered_weights(5), CREATE)
    tight = optimize(f"{HIDE}{{limit={peak(text)}}}", text)
    assert peak(tight) == peak(text)
    assert in_order(tight, "w1-start", "h1") and in_order(tight, "h3", "w3-start")
    with pytest.raises(hlo_opt.HloError, match=r"lowest peak reached .* run rematerialization"):
        hlo_opt.optimize(text, f"{HIDE}{{limit={peak(text) - 1}}}")


def test_gradients_are_reduced_while_the_next_is_computed(optimize):
    lines = ["g0 = f32[16,16] parameter(0)"]
    for n in range(3):
        lines.append(f"g{n + 1} = f32[16,16] dot(g{n}, g0), {PRODUCT}")
        lines.append(f"local{n} = f32[16,16] tanh(g{n + 1})")
    lines += (f"r{n} = f32[16,16] all-reduce(local{n}), {GROUPS}, to_apply=sum" for n in (2, 1, 0))
    lines.append("ROOT r = (f32[16,16], f32[16,16], f32[16,16]) tuple(r0, r1, r2)")
    module = optimize(f"{CREATE},{HIDE}", entry("\n".join(lines), HEADER))
    assert all(in_order(module, f"r{n}-start", f"g{n + 2}", f"r{n}-done") for n in range(2))


def test_a_copy_is_overlapped_and_the_simulator_agrees(optimize):
    shape = "f32[256,256]"
    text = entry(f"""
      x = {shape} parameter(0)
      w = {shape} parameter(1)
      a = {shape} dot(x, x), {PRODUCT}
      start = ({shape}{{1,0:S(1)}}, {shape}, u32[]) copy-start(w)
      near = {shape}{{1,0:S(1)}} copy-done(start)
      ROOT r = {shape} dot(a, near), {PRODUCT}
    """).replace("256,256", "4096,4096")
    module = hlo_opt.parse(hlo_opt.optimize(text, HIDE))
    assert in_order(module, "start", "a", "near")
    before, after = (
        simulate(m, values=False, capacity=2**27) for m in (hlo_opt.parse(text), module)
    )
    assert after.counts["seconds"] < before.counts["seconds"]


def test_without_transfers_nothing_moves():
    text = hlo_opt.optimize(gathered_weights(3))
    assert hlo_opt.optimize(text, HIDE) == text


@pytest.mark.parametrize("seed", range(settings().max_examples // 4))
def test_tangled_modules_stay_safe_and_within_the_limit(optimize, seed):
    prepare = f"copy-insertion,hlo-trivial-scheduler,{CREATE}"
    limit = peak(hlo_opt.optimize(tangle(seed), prepare)) + 256 * (seed % 3)
    assert peak(optimize(f"{prepare},{HIDE}{{limit={limit}}}", tangle(seed))) <= limit
    module = optimize(f"{prepare},{HIDE},{JOIN}{{overlapped=true}}", tangle(seed))
    assert count(module, "all-reduce") == tangle(seed).count("all-reduce(")
