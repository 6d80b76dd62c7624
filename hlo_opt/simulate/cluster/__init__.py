"""The cluster: compute cores and a DMA core, which only fences and barriers keep in order."""

from __future__ import annotations

from hlo_opt.analysis.cluster import launch_of
from hlo_opt.ir import Module
from hlo_opt.simulate.report import Report, Settings


def recognizes(module: Module) -> bool:
    return launch_of(module) is not None


def run(module: Module, settings: Settings, report: Report) -> None:
    from hlo_opt.simulate.cluster.machine import run_cluster

    run_cluster(module, settings, report)
