"""Loading the grammars in `grammar/`."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from importlib import import_module

from lark import Lark


def load_grammar(name: str, starts: list[str], rules: object = None) -> Lark:
    """An LALR parser. Building one takes longer than reading most dumps, so its tables are cached.

    The cache is a pickle, and so lives in a folder of the user's own. Lark checks that it is of
    this very grammar, and does without if it is damaged or cannot be written.
    """
    folder = os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hlo-opt"
    )
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    with open(
        os.path.join(import_module("hlo_opt.grammar").__path__[0], f"{name}.lark"), encoding="utf-8"
    ) as file:
        return Lark(
            file.read(),
            parser="lalr",
            start=starts,
            transformer=rules,
            g_regex_flags=re.ASCII,
            cache=os.path.join(folder, f"{name}.{sys.implementation.cache_tag}.pickle"),
        )
