"""Run the benchmarks named on the command line, or all of them, each in a process of its own."""

import importlib
import pkgutil
import subprocess
import sys

from tests import benchmarks

TOPICS = [
    m.name
    for m in pkgutil.iter_modules(benchmarks.__path__)
    if m.name not in ("common", "__main__")
]

if __name__ == "__main__":
    topics = sys.argv[1:] or TOPICS
    if not set(topics) <= set(TOPICS):
        sys.exit(f"the topics are: {' '.join(TOPICS)}")
    if len(topics) > 1:
        runs = [subprocess.run([sys.executable, "-m", "tests.benchmarks", each]) for each in topics]
        sys.exit(max(run.returncode for run in runs))
    module = importlib.import_module(f"tests.benchmarks.{topics[0]}")
    print(f"\n== {topics[0]}: {module.__doc__.strip()}\n", flush=True)
    module.main()
