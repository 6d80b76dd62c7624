"""The time to a first result on corpus/jax/*.before.hlo: the interpreter beside XLA's CPU backend.

Each side starts from the text, in a fresh process that has imported its libraries, and ends with
the results as numpy arrays, on the same seeded arguments. Ours reads, verifies and runs. XLA reads,
compiles and runs; the conversion to StableHLO, through which jaxlib takes a program, and the start
of its client are not timed. The table has the best of three, as wall time and as the CPU time of
all threads.
"""

import time
from importlib import import_module
from statistics import geometric_mean

import numpy as np

import hlo_opt
from hlo_opt.interpret import evaluate, random_arguments
from tests.benchmarks.common import capped, corpus, oracle, show_table

RUNS = 3


def clocked(job):
    start = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - start[0], time.process_time() - start[1]


def ours(text, arguments):
    return clocked(lambda: evaluate(hlo_opt.parse(text), arguments))


def theirs(text, arguments):
    xla = oracle()
    jax = xla._jax_on_cpu()
    jax._src.lib.lapack._lapack.initialize()
    module = xla.parse(text)
    options = xla._options(module)
    options.executable_build_options.use_shardy_partitioner = "xla.sdy." in text
    devices = jax.devices()[: options.num_partitions]
    code = xla._jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    mesh = jax.sharding.Mesh(devices, "d")  # The one sharded program splits all arguments by rows.
    split = jax.NamedSharding(mesh, jax.P("d") if len(devices) > 1 else jax.P())
    arrays = [jax.device_put(each, split) for each in arguments]

    def job():
        xla.parse(text)
        program = devices[0].client.compile_and_load(code, devices, options)
        results = program.execute_sharded(arrays).disassemble_into_single_device_arrays()
        return [np.asarray(shard) for shards in results for shard in shards]

    return clocked(job)


def main() -> None:
    oracle()
    import_module("jax.extend")  # once, rather than in each child
    rows = []
    for path in corpus("jax/*.before.hlo"):
        text = path.read_text()
        arguments = capped(lambda source: random_arguments(hlo_opt.parse(source)), text)
        times = [[capped(side, text, arguments) for side in (ours, theirs)] for _ in range(RUNS)]
        (wall, cpu), (xla_wall, xla_cpu) = np.min(times, axis=0).tolist()
        name = path.name.partition(".")[0]
        rows.append([name, wall, xla_wall, wall / xla_wall, cpu, xla_cpu, cpu / xla_cpu])
    means = [geometric_mean(row[column] for row in rows) for column in (3, 6)]
    rows.append(["geometric mean", "", "", means[0], "", "", means[1]])
    show_table(["program", "ours s", "XLA s", "ratio", "ours CPU s", "XLA CPU s", "ratio"], rows)
