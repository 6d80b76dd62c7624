"""Read XLA's HLO text, run checked passes on it, and print it. See `docs/python-api.md`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hlo_opt.api import optimize, parse, run_passes, to_text
    from hlo_opt.errors import HloError, HloWarning, UsageError
    from hlo_opt.interpret import evaluate
    from hlo_opt.ir import Computation, Instruction, Module, Op
    from hlo_opt.rewrite import apply_rules, rule

__all__ = [
    "Computation",
    "HloError",
    "HloWarning",
    "Instruction",
    "Module",
    "Op",
    "UsageError",
    "apply_rules",
    "evaluate",
    "optimize",
    "parse",
    "rule",
    "run_passes",
    "to_text",
]

# Each name is imported on first use: numpy alone takes as long to load as a dump does to read.
_HOMES = {
    "api": "optimize parse run_passes to_text",
    "errors": "HloError HloWarning UsageError",
    "interpret": "evaluate",
    "ir": "Computation Instruction Module Op",
    "rewrite": "apply_rules rule",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"hlo_opt.{home}"), name))
    raise AttributeError(f"module 'hlo_opt' has no attribute '{name}'")
