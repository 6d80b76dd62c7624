"""Reading and printing, beside jaxlib.

As a whole process: the least wall time of five runs in turn, and the peak resident memory. Through
the API: CPU time of parse and print, the least of three in one process.
"""

import sys
from operator import methodcaller
from statistics import geometric_mean

import hlo_opt
from tests.benchmarks.common import (
    HLO_OPT,
    best_times,
    capped,
    corpus,
    oracle,
    show_table,
    timed,
    whole_process,
)

PEER = """import sys; from jaxlib import _hlo
options = _hlo.HloPrintOptions(); options.print_large_constants = sys.argv[2] == "True"
print(_hlo.hlo_module_from_text(open(sys.argv[1]).read()).to_string(options))"""


def has_all_values(path):
    """Otherwise jaxlib would be timed printing the values that it makes up for `{...}`."""
    return "{...}" not in path.read_text()


def peer_command(path):
    return [sys.executable, "-c", PEER, path, has_all_values(path)]


def in_process(path):
    xla, text = oracle(), path.read_text()
    show = xla.to_text if has_all_values(path) else methodcaller("to_string")
    jobs = hlo_opt.optimize, lambda source: show(xla.parse(source))
    return [min(timed(job, text)[1] for _ in range(3)) for job in jobs]


def main():
    rows = []
    for path in corpus("models/*.hlo"):
        commands = [HLO_OPT, path], peer_command(path)
        ours, theirs = best_times(*commands)
        peaks = [whole_process(*words)[2] for words in commands]
        rows.append([path.stem, ours, theirs, theirs / ours, *peaks, *capped(in_process, path)])
    titles = ["ours s", "jaxlib s", "speed", "ours MB", "jaxlib MB", "API s", "jaxlib API s"]
    show_table(["module", *titles], rows)
    print(f"whole process: {geometric_mean(row[3] for row in rows):.2f}x jaxlib's speed")
    print(f"API: {geometric_mean(row[7] / row[6] for row in rows):.2f}x jaxlib's speed")
