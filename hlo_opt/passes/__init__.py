"""The table of passes. Each folder lists its own, so that listing them imports no pass."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module

from hlo_opt.errors import UsageError, suggestion
from hlo_opt.passes.spec import Pass, Size

__all__ = ["Pass", "Size", "all_passes", "find_pass", "register"]

TOPICS = (
    "cleanup",
    "calls",
    "simplify",
    "control_flow",
    "order",
    "schedule",
    "memory",
    "check",
    "fusion",
    "expand",
    "shapes",
    "indexing",
    "dots",
    "precision",
    "collectives",
    "placement",
    "strip",
    "dma",
    "scoreboard",
)


def _key(name: str) -> str:
    return name.replace("_", "-")


def _built_in() -> Iterator[tuple[str, Pass]]:
    """Each name with its row. A folder is imported only once the search has come to it."""
    for topic in TOPICS:
        for row in import_module(f"{__name__}.{topic}").PASSES:
            yield from ((_key(name), row) for name in (row.name, *row.aliases))


@cache
def _table() -> dict[str, Pass]:
    return dict(_built_in())


def register(row: Pass) -> None:
    """Add a pass of your own."""
    for name in (row.name, *row.aliases):
        if _key(name) in _table():
            raise UsageError(f"there is already a pass called '{name}'")
        _table()[_key(name)] = row


@cache
def _register_installed() -> None:
    """Finding entry points takes longer than reading a small dump, so it waits for a new name."""
    from hlo_opt.passes.plugins import load_installed

    load_installed()


def all_passes() -> list[Pass]:
    """Every pass, by name."""
    _register_installed()
    return sorted({row.name: row for row in _table().values()}.values(), key=lambda row: row.name)


def find_pass(name: str) -> Pass:
    """The pass called `name`, in which `-` and `_` are the same."""
    for key, built_in in _built_in():
        if key == _key(name):
            return built_in
    if _key(name) not in _table():
        _register_installed()
    if row := _table().get(_key(name)):
        return row
    from hlo_opt.passes.xla_only import XLA_ONLY

    if _key(name) in map(_key, XLA_ONLY):
        raise UsageError(f"'{name}' is an XLA pass that hlo-opt does not have")
    hint = suggestion(_key(name), list(_table())) or "; --list-passes shows them all"
    raise UsageError(f"unknown pass '{name}'{hint}")
