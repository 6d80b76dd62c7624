"""`--max-memory` and `--max-steps`."""

from __future__ import annotations

from hlo_opt.errors import UsageError
from hlo_opt.interpret import Budget
from hlo_opt.pipeline.options import read_size


def read_budget(memory: str | None, steps: int | None) -> Budget:
    usual = Budget()
    try:
        return Budget(usual.memory if memory is None else read_size(memory), steps or usual.steps)
    except ValueError:
        raise UsageError(f"--max-memory takes a size like 8GiB, not '{memory}'") from None
