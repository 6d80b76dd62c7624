"""Loading the grammars in `grammar/`."""

from __future__ import annotations

import os
import pickle
import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import lark
from lark.parsers.lalr_analysis import Reduce, Shift

from hlo_opt.errors import HloError
from hlo_opt.files import writing


def load_grammar(name: str, starts: list[str], rules: object = None) -> lark.Lark:
    """An LALR parser. Building one takes longer than reading most dumps, so it is kept on disk.

    Lark's own `cache=` rebuilds the parser from its tables, which takes three times as long as
    unpickling it whole. A pickle is code, so it lives in a folder of the user's own. If it is
    missing, damaged, out of date or cannot be written, the parser is built again.
    """
    path = os.path.join(import_module("hlo_opt.grammar").__path__[0], f"{name}.lark")
    with open(path, encoding="utf-8") as file:
        grammar = file.read()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = os.path.join(home, "hlo-opt", f"{name}.{sys.implementation.cache_tag}.pickle")
    recipe = repr((lark.__version__, grammar, starts, dir(rules))).encode()
    with suppress(Exception), open(kept, "rb") as cache:  # A damaged pickle may raise anything.
        if cache.read(len(recipe)) == recipe:
            parser: lark.Lark = pickle.loads(cache.read())
            return parser
    parser = lark.Lark(
        grammar, parser="lalr", start=starts, transformer=rules, g_regex_flags=re.ASCII
    )
    with suppress(OSError, HloError, pickle.PicklingError):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        with writing(kept) as draft:
            draft.write(recipe)
            _Pickler(draft).dump(parser)
    return parser


class _Pickler(pickle.Pickler):
    """Stores by name what a parser refers to by identity."""

    def reducer_override(self, value: Any) -> Any:
        if value is re:
            return import_module, ("re",)
        return value.name if value is Shift or value is Reduce else NotImplemented
