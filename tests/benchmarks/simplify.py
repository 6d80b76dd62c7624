"""What `simplify` leaves, and how long it takes, beside XLA's clean-up.

XLA runs `call-inliner`, then the passes in CLEANUP until none changes anything. Sizes count the
instructions of all computations; `exact` and `fast-math` are ours over XLA's. Times are the
seconds of the passes alone, each side in a child process of its own.

The second table has whole processes, the least wall time of five. XLA's is that of jaxlib reading and
printing, plus its clean-up and two verifications. The third has the CPU seconds of `simplify` on
modules that are extreme in one way.
"""

from statistics import geometric_mean

import hlo_opt
from tests.benchmarks.common import HLO_OPT, best_times, capped, corpus, oracle, show_table, timed
from tests.benchmarks.reading import peer_command
from tests.passes.simplify.extremes import EXTREMES

CLEANUP = """dce cse algsimp constant_folding tuple-simplifier simplify-while-loops
computation-deduplicator""".split()


def theirs(text, verified=False):
    xla = oracle()
    module = xla.parse(text)
    seconds = timed(xla.verify, module)[1] if verified else 0
    seconds += xla.run_pass("call-inliner", module)[1]
    for _ in range(25):
        results = [xla.run_pass(name, module) for name in CLEANUP]
        seconds += sum(spent for _, spent in results)
        if not any(changed for changed, _ in results):
            break
    seconds += timed(xla.verify, module)[1] if verified else 0
    return xla.instruction_count(module), seconds


def ours(text, passes="simplify"):
    module = hlo_opt.parse(text)
    _, seconds = timed(lambda: hlo_opt.run_passes(module, passes, verify=False))
    return module.instruction_count(), seconds


def whole_row(path):
    our_time, their_time = best_times([HLO_OPT, "--passes=simplify", path], peer_command(path))
    # In one child, as the first call into the oracle also looks up its symbols.
    their_time += capped(lambda: min(theirs(path.read_text(), True)[1] for _ in range(2)))
    return path.stem, our_time, their_time, their_time / our_time


def main() -> None:
    rows = []
    for path in corpus("jax/*.before.hlo", "models/*.hlo"):
        text = path.read_text()
        (size, their_time), (exact, our_time) = capped(theirs, text), capped(ours, text)
        fast, _ = capped(ours, text, "simplify{fast-math=true}")
        rows.append((path.name, size, exact, exact / size, fast / size, their_time, our_time))
    means = [geometric_mean(row[column] for row in rows) for column in (3, 4)]
    titles = ["module", "XLA", "ours", "exact", "fast-math", "XLA s", "ours s"]
    show_table(titles, [*rows, ("geometric mean", "", "", *means, "", "")])

    rows = list(map(whole_row, corpus("models/*.hlo")))
    mean = geometric_mean(row[3] for row in rows)
    show_table(["process", "ours s", "XLA s", "speed"], [*rows, ("geometric mean", "", "", mean)])

    rows = []
    for name, write in EXTREMES.items():
        small, large = (capped(ours, write(size))[1] for size in (20_000, 200_000))
        rows.append((name, small, large, large / small))
    show_table(["extreme", "20,000", "200,000", "growth"], rows)
