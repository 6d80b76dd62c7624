"""Recognizing modules with explicit synchronization, in which the order carries the meaning."""

from __future__ import annotations

from hlo_opt.analysis.cluster import launch_of
from hlo_opt.errors import NOWHERE, HloError
from hlo_opt.ir import Module

TOKENS = "swsb_tokens"
"""The frontend attribute in the header of a module that has a software scoreboard."""


def synchronizing_pass(module: Module) -> str | None:
    """The pass whose output `module` is, if it has explicit synchronization."""
    if TOKENS in module.attrs["frontend_attributes"]:
        return "software-scoreboard"
    return "specialize-dma-code" if launch_of(module) else None


def refuse_if_synchronized(pass_name: str, module: Module) -> None:
    """Stop a pass that may reorder, merge or delete. One that finds its own output does neither."""
    earlier = synchronizing_pass(module)
    if earlier and earlier != pass_name:
        launch = launch_of(module)
        raise HloError(
            f"{pass_name} cannot follow {earlier}: the order of the instructions now carries the"
            f" synchronization, and this pass may reorder, merge or delete them; run it earlier",
            launch.position if launch else NOWHERE,
        )
