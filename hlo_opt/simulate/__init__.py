"""Machines that run a module as a device would, and report the first hazard.

They read only the module, and share no decision code with the passes whose work they check.

A machine is a module of this package with `run(module, settings, report)`, which fills in the
report's counts, events and results, and raises `Hazard` to stop. All but the last in `MACHINES`
also have `recognizes(module) -> bool`.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from hlo_opt.collector import rare_collections
from hlo_opt.errors import HloError
from hlo_opt.ir import Module
from hlo_opt.simulate.report import Event, Hazard, Report, Settings

__all__ = ["MACHINES", "Event", "Hazard", "Report", "Settings", "machine_for", "simulate"]

MACHINES = [
    "cluster",
    "scoreboard",
    "buffers",
]
"""The first that recognizes a module runs it. The last takes any."""


def machine_for(module: Module) -> str:
    """The name of the machine that a module is written for."""
    for name in MACHINES[:-1]:
        if import_module(f"{__name__}.{name}").recognizes(module):
            return name
    return MACHINES[-1]


@rare_collections()
def simulate(module: Module, **settings: Any) -> Report:
    """Run a module on the machine that it is written for. The keywords are those of `Settings`."""
    report = Report(module, machine_for(module))
    try:
        import_module(f"{__name__}.{report.machine}").run(module, Settings(**settings), report)
    except Hazard as hazard:
        report.hazard = hazard
    except HloError as error:
        raise error.locate(module.source) from None
    return report
