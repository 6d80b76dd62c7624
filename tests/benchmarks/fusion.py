"""Our fusion and copy insertion beside XLA's, from one starting point and under one cost model.

XLA's CPU compiler optimizes each program of the corpus. Its result is then taken back: all fusions
are undone, what they had duplicated is merged again, and the schedule and the copies and control
edges of its copy insertion are dropped. `fusion,multi-output-fusion,copy-insertion` runs on that.

Both results are priced by `hlo_opt.analysis.cost`, with a loop counted `known_trip_count` times.
Operations include those that a loop fusion repeats. Copies are the `copy` instructions outside
fusions that keep the layout.
XLA made its choices for a CPU, where a kernel launch is cheap and it has no multi-output fusion;
ours are made for the default target. The figures are a model's, not measured on hardware.

The last table is the CPU time of each pass on the unoptimized dumps, without parsing or verifying.
"""

import hashlib
import tempfile
from pathlib import Path
from statistics import geometric_mean

import hlo_opt
from hlo_opt.analysis.cost import Costs
from hlo_opt.ir import Op
from hlo_opt.simulate import simulate
from tests.benchmarks.common import capped, corpus, oracle, show_table, timed

PASSES = ("fusion", "multi-output-fusion", "copy-insertion")


def compiled_by_xla(path):
    """XLA's optimized module, kept in the temporary folder since it takes long to make."""
    text = path.read_text()
    if "is_scheduled=true" in text.partition("\n")[0]:
        return text
    kept = Path(tempfile.gettempdir(), f"hlo-opt-{hashlib.sha1(text.encode()).hexdigest()}.hlo")
    if not kept.exists():
        xla = oracle()
        result = capped(lambda: xla.to_text(xla.optimize(xla.parse(text), "memory")))
        if result is None:
            return None
        kept.write_text(result)
    return kept.read_text()


def is_plain_copy(instruction):
    return instruction.opcode is Op.COPY and instruction.shape is instruction.operands[0].shape


def undo_fusions(module):
    module.is_scheduled = False
    for each in module.instructions():
        each.control_predecessors = ()
    hlo_opt.run_passes(module, "defuser", verify=False)
    for computation in module.computations:
        sources = {}
        for each in computation.instructions:
            if is_plain_copy(each):
                sources[each] = sources.get(each.operands[0], each.operands[0])
        computation.replace_uses(sources)
    hlo_opt.run_passes(module, "tuple-simplifier,cse,dce")


def figures(module):
    """Kernels launched, bytes moved, operations, and copies."""
    total = Costs().total(module.entry)
    unfused = module.unfused_computations()
    copies = sum(is_plain_copy(each) for c in unfused for each in c.instructions)
    return total.kernels, total.bytes, total.operations + total.repeated, copies


def compare(text):
    """XLA's figures and ours, given XLA's optimized module."""
    module = hlo_opt.parse(text)
    theirs = figures(module)
    undo_fusions(module)
    hlo_opt.run_passes(module, ",".join(PASSES))
    assert simulate(module, values=False, max_trips=2).verdict == "clean"
    return theirs, figures(module)


def main():
    rows, ratios = [], []
    for path in corpus("jax/*.after.hlo", "models/*.hlo"):
        if (text := compiled_by_xla(path)) is None:
            print(f"{path.name}: XLA's CPU compiler does not take it")
            continue
        theirs, ours = compare(text)
        ratios.append([a / b for a, b in zip(ours[:3], theirs[:3], strict=True)])
        megabytes = f"{theirs[1] / 1e6:,.1f}"
        rows.append((path.stem, theirs[0], megabytes, *ratios[-1], theirs[3], ours[3]))
    means = map(geometric_mean, zip(*ratios, strict=True))
    rows.append(("geometric mean", "", "", *means, *(sum(r[n] for r in rows) for n in (6, 7))))
    titles = ["XLA's kernels", "XLA's MB", "kernels", "bytes", "operations"]
    show_table(["module (ours / XLA's)", *titles, "XLA's copies", "our copies"], rows)
    rows = []
    for path in corpus("models/*.hlo"):
        module = hlo_opt.parse(path.read_text())
        count = module.instruction_count()
        seconds = [timed(run_unchecked, module, name)[1] for name in PASSES]
        rows.append((path.stem, count, *seconds))
    show_table(["module (seconds)", "instructions", *PASSES], rows)


def run_unchecked(module, name):
    return hlo_opt.run_passes(module, name, verify=False)
