"""Passes that choose an order, or recompute values, to save memory or to hide latency."""

from hlo_opt.passes.spec import Pass

PASSES = (
    Pass(
        "hlo-memory-scheduler",
        "schedule.scheduler",
        "Search for the schedule that needs the least memory.",
    ),
)
