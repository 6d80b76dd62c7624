"""`--validate`: does a pass's output mean what its input did?

A check is a module of this package with `check(change) -> list[Finding]`. It raises `Difference`
at the first thing that differs. No check shares decision code with a pass.
"""

from __future__ import annotations

from importlib import import_module

from hlo_opt.validate.change import Change, Difference, Finding, snapshot

__all__ = ["CHECKS", "Change", "Difference", "Finding", "snapshot", "validate"]

CHECKS = [
    "interface",
    "effects",
    "edges",
    "buffers",
    "placement",
    "values",
    "synchronization",
]
"""Those that need no execution come first."""


def validate(change: Change) -> list[Finding]:
    """What was checked and what could not be."""
    return [
        finding for name in CHECKS for finding in import_module(f"{__name__}.{name}").check(change)
    ]
