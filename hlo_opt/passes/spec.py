"""What the pipeline knows about a pass without importing it."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, NewType

from hlo_opt.errors import UsageError

Size = NewType("Size", int)
"""The type of an option that counts bytes, so that users may write `64MiB`."""


class Pass(NamedTuple):
    """A row of the pass table.

    The pass itself is a function `run(module, *, option: type = default) -> bool` that changes the
    module and says whether it did. Its keyword-only parameters are the options: `bool`, `int`,
    `float`, `str`, `Size` or a `typing.Literal`, perhaps `| None`, inside `Annotated[..., "help"]`.
    A function among the annotations checks the value before anything runs, and raises UsageError.
    The docstring of the function, or else of its module, is the text of `--help-pass`.
    """

    name: str
    code: str | Callable[..., Any]
    """The function, or `module` for its `run`, or `module:function`, under `hlo_opt.passes`."""
    summary: str
    aliases: tuple[str, ...] = ()
    needs: str = ""
    """What must hold of the input, in a few words."""
    rounds: bool | str = False
    """Whether results may round differently; or the name of the option that lets them."""
    drops: tuple[str, ...] = ()
    """What it is meant to discard: `control edges`, `schedule`, `shardings`, `aliasing`."""
    keeps_order: bool = False
    """Whether it never reorders, merges or deletes, and so may follow explicit synchronization."""
    is_pipeline: bool = False
    """Whether it names a pipeline: the function then takes only options, and returns its text."""

    def load(self) -> Callable[..., Any]:
        if not isinstance(self.code, str):
            return self.code
        path, _, function = self.code.partition(":")
        run: Callable[..., Any] = getattr(
            import_module(f"hlo_opt.passes.{path}"), function or "run"
        )
        return run


def between(least: float, greatest: float | None = None) -> Callable[[float], None]:
    """A check of an option's range, for `Annotated[int, "help", between(1, 32)]`."""

    def check(value: float) -> None:
        if value < least or (greatest is not None and value > greatest):
            bound = f"at least {least}" if greatest is None else f"from {least} to {greatest}"
            raise UsageError(f"it must be {bound}")

    return check
