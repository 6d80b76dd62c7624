"""Modules that are extreme in one way, through `hlo-opt --passes=simplify`: read, verified,
simplified and printed by one process under a cap of 4 GiB. CPU time, and peak resident memory.
"""

import re
import tempfile

from tests.benchmarks.common import HLO_OPT, corpus, show_table, whole_process


def ten_models():
    return copies_of("mixtral", 10)


def copies_of(model, count):
    """Copies of a dump without frame tables, all of which an entry calls."""
    text = corpus(f"models/{model}*.hlo")[0].read_text()
    header, _, body = text.partition("\n")
    layout = re.sub(r"/\*.*?\*/", "", re.search(r"layout=\{(\(.*?\))->", header)[1])
    shapes = re.findall(r"\w+\[.*?\](?:\{.*?\})?", layout)
    name = re.search(r"^ENTRY %(\S+)", body, re.MULTILINE)[1]
    copies = [re.sub(r"%(?=\w)", f"%m{n}_", body.replace("ENTRY ", "")) for n in range(count)]
    lines = []
    for n in range(count):
        numbers = range(n * len(shapes), (n + 1) * len(shapes))
        lines += [
            f"p{i} = {shape} parameter({i})" for i, shape in zip(numbers, shapes, strict=True)
        ]
        lines.append(f"c{n} = call({', '.join(f'p{i}' for i in numbers)}), to_apply=m{n}_{name}")
    lines.append(f"all = tuple({', '.join(f'c{n}' for n in range(count))})")
    return "HloModule copies\n" + "".join(copies) + computation("e", lines)


def computation(name, lines):
    return "\n  ".join([f"{name} {{", *lines]) + "\n}\n"


def chain(length=200_000):
    lines = (f"x{n + 1} = f32[4] {('sine', 'tanh')[n % 2]}(x{n})" for n in range(length))
    return computation("e", ["x0 = f32[4] parameter(0)", *lines])


def operands(count=100_000):
    lines = [f"p{n} = f32[1] parameter({n})" for n in range(count)]
    names = ", ".join(f"p{n}" for n in range(count))
    return computation("e", [*lines, f"all = f32[{count}] concatenate({names}), dimensions={{0}}"])


def calls(depth=10_000):
    first = "x = f32[] parameter(0)", "y = f32[] sine(x)"
    levels = ([*first, f"z = f32[] call(y), to_apply=f{n}"] for n in range(depth))
    return "".join(computation(f"f{n}", lines) for n, lines in enumerate([first, *levels]))


def measure(text):
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        return len(text) / 1e6, *whole_process(HLO_OPT, "--passes=simplify", file.name)


def main():
    makers = ten_models, chain, operands, calls
    rows = [[make.__name__, *measure(make())] for make in makers]
    show_table(["module", "MB of text", "status", "seconds", "peak MB"], rows)
