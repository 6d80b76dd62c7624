"""Modules to schedule, and measures of them that share no code with the passes."""

from random import Random

import hlo_opt
from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.cost import Costs
from hlo_opt.analysis.liveness import Liveness
from tests.support import names

SUM = """
sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT s = f32[] add(a, b)
}
"""
PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def entry(body, header="is_scheduled=true", before=""):
    return f"HloModule m{', ' * bool(header)}{header}\n{SUM}{before}\nENTRY main {{\n{body}\n}}"


def as_module(module):
    return hlo_opt.parse(module) if isinstance(module, str) else module


def peak(module, space=0):
    return Liveness(Dataflow(as_module(module))).peaks[space].bytes


def work(module):
    module = as_module(module)
    return Costs().total(module.entry).operations


def in_order(module, *wanted):
    return [name for name in names(module.entry) if name in wanted] == list(wanted)


def random_graph(seed, count):
    """Arrays of all sizes, each made from up to three earlier ones."""
    random, sizes, lines = Random(seed), [8], ["v0 = f32[8] parameter(0)"]
    unread = {0}
    for number in range(1, count + 1):
        inputs = random.sample(range(max(number - 6, 0), number), min(random.randint(1, 2), number))
        operands = ", ".join(f"v{each}" for each in inputs)
        if len(inputs) == 1 and random.random() < 0.3:
            sizes.append(sizes[inputs[0]])
            lines.append(f"v{number} = f32[{sizes[-1]}] tanh({operands})")
        else:
            sizes.append(random.choice([1, 2, 4, 8, 16, 32]) * 16)
            call = f'custom-call({operands}), custom_call_target="f"'
            lines.append(f"v{number} = f32[{sizes[-1]}] {call}")
        unread = unread - set(inputs) | {number}
    last = ", ".join(f"v{each}" for each in sorted(unread))
    return entry(
        "\n".join([*lines, f'ROOT r = f32[1] custom-call({last}), custom_call_target="f"'])
    )


def training_lines(layers, x="x", w="w"):
    """A chain of layers, then its gradient, which reads each activation again. It ends in `g0`."""
    shape, lines = "f32[64,8]", [f"h0 = f32[64,8] negate({x})"]
    for n in range(layers):
        lines += [f"z{n} = {shape} dot(h{n}, {w}), {PRODUCT}", f"h{n + 1} = {shape} tanh(z{n})"]
    lines.append(f"g{layers} = {shape} sine(h{layers})")
    for n in reversed(range(layers)):
        lines.append(f"m{n} = {shape} multiply(g{n + 1}, z{n})")
        lines.append(f"u{n} = {shape} dot(m{n}, {w}), {PRODUCT}")
        lines.append(f"v{n} = {shape} dot(u{n}, {w}), {PRODUCT}")
        lines.append(f"g{n} = {shape} multiply(v{n}, h{n})")
    return "\n".join(lines)


ARGUMENTS = "x = f32[64,8] parameter(0)\nw = f32[8,8] parameter(1)\n"
ACTIVATION = 64 * 8 * 4


def training(layers, header="is_scheduled=true"):
    return entry(ARGUMENTS + training_lines(layers), header)


def tangle(seed, count=30):
    """Long-lived arrays among views, tuples, barriers, updates, fusions, calls and collectives."""
    random, shape = Random(seed), "f32[8,8]"
    pair = f"({shape}, {shape})"
    lines = [f"v{n} = {shape} parameter({n})" for n in range(2)]
    lines += ["zero = s32[] constant(0)"]
    callees = [f"twice {{\n p = {shape} parameter(0)\n ROOT r = {shape} add(p, p)\n}}"]
    for n in range(2, count):
        a, b = f"v{n - 1}", f"v{random.randrange(n)}"
        a = random.choice([a, a, a, f"v{random.randrange(n)}"])
        kind = random.randrange(14)
        if kind == 0:
            lines.append(f"s{n} = f32[2,8] slice({b}), slice={{[0:2], [0:8]}}")
            made = f"dynamic-update-slice({a}, s{n}, zero, zero)"
        elif kind == 1:
            lines.append(f"b{n} = f32[64] bitcast({b})")
            made = f"bitcast(b{n})"
        elif kind == 2:
            lines += [f"t{n} = {pair} tuple({a}, {b})", f"o{n} = {pair} opt-barrier(t{n})"]
            made = f"get-tuple-element({random.choice('to')}{n}), index={random.randrange(2)}"
        elif kind == 3:
            callees.append(
                f"both{n} {{\n p = {shape} parameter(0)\n s = {shape} sine(p)\n"
                f" c = {shape} cosine(p)\n ROOT r = {pair} tuple(s, c)\n}}"
            )
            lines.append(f"f{n} = {pair} fusion({a}), kind=kLoop, calls=both{n}")
            lines.append(f"e{n} = {shape} get-tuple-element(f{n}), index=0")
            lines.append(f"k{n} = {shape} get-tuple-element(f{n}), index=1")
            made = f"subtract(e{n}, k{n})"
        elif kind == 4:
            made = f"call({a}), to_apply=twice"
        elif kind == 5:
            made = f"all-reduce({b}), replica_groups={{}}, to_apply=sum"
        elif kind == 6:
            made = f"sine({a}), control-predecessors={{{b}}}"
        else:
            made = random.choice([f"tanh({a})", f"subtract({a}, {b})", f"dot({a}, {b}), {PRODUCT}"])
        lines.append(f"v{n} = {shape} {made}")
    total = f"v{count - 1}"
    for n in reversed(range(2, count, 2)):
        lines.append(f"g{n} = {shape} add({total}, v{n})")
        total = f"g{n}"
    header = "replica_count=2" + ", is_scheduled=true" * (seed % 2)
    header += ", input_output_alias={ {}: (0, {}, may-alias) }" * (seed % 3 == 0)
    return entry("\n".join(lines), header, "\n".join(callees))
