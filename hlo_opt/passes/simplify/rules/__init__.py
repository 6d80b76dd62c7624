"""The rules of `algsimp`, by topic. Where two apply, the one listed first wins."""

from __future__ import annotations

from importlib import import_module

from hlo_opt.passes.simplify.laws import Law

_EXACT = """constants copies arithmetic logic comparisons conversions reshapes broadcasts slices
concatenations dynamic reductions dots convolutions gathers""".split()


def load_laws(fast_math: bool) -> dict[str, Law]:
    """The rules by name."""
    topics = [*_EXACT, "fast_math"] if fast_math else _EXACT
    members = (vars(import_module(f"{__name__}.{topic}")).items() for topic in topics)
    return {name: each for member in members for name, each in member if isinstance(each, Law)}
