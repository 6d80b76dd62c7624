"""Loading the grammars in `grammar/`, ready to parse with.

Building a parser and compiling its patterns takes longer than reading most dumps, so the built
parser is kept on disk. Lark's own `cache=` keeps only the tables, and leaves two thirds of that
work to each run. This is the one file that knows the insides of Lark and `re`.
"""

from __future__ import annotations

import os
import pickle
import re
import sys
import zlib
from contextlib import suppress
from importlib import import_module
from typing import Any

import lark
from lark.parsers.lalr_analysis import Reduce, Shift
from lark.utils import sre_parse  # type: ignore[attr-defined]

from hlo_opt.errors import HloError
from hlo_opt.files import writing

Grammar = tuple[lark.Lark, dict[str, re.Pattern[str]]]
"""An LALR parser, and the regular expression of each of its terminals."""


def load_grammar(name: str, starts: list[str], rules: object = None) -> Grammar:
    """The grammar called `name`. `rules` has a method for each rule's result.

    A pickle is code, so it lives in a folder of the user's own. If it is missing, damaged, out of
    date or cannot be written, the parser is built again.
    """
    with open(os.path.join(_folder(), f"{name}.lark"), encoding="utf-8") as file:
        text = file.read()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    recipe = f"{sys.version} {lark.__version__} {starts} {dir(rules)} {text}".encode()
    kept = os.path.join(home, "hlo-opt", f"{name}.{zlib.crc32(recipe):08x}.pickle")
    with suppress(Exception), open(kept, "rb") as cache:  # A damaged pickle may raise anything.
        if cache.read(len(recipe)) == recipe:
            grammar: Grammar = pickle.loads(cache.read())
            return grammar
    parser = lark.Lark(text, parser="lalr", start=starts, transformer=rules, g_regex_flags=re.ASCII)
    patterns = {t.name: re.compile(t.pattern.to_regexp(), re.ASCII) for t in parser.terminals}
    with suppress(OSError, HloError, pickle.PicklingError):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        with writing(kept) as draft:
            draft.write(recipe)
            _Pickler(draft).dump((parser, patterns))
    return parser, patterns


def _folder() -> str:
    """`grammar/` is installed inside the package, and lies beside it in a clone."""
    package = os.path.dirname(__file__)
    inside = os.path.join(package, "grammar")
    return inside if os.path.isdir(inside) else os.path.join(package, os.pardir, "grammar")


class _Pickler(pickle.Pickler):
    """Stores a parser with all that Lark would work out on first use."""

    def reducer_override(self, value: Any) -> Any:
        if value is re:
            return import_module, ("re",)
        if value is Shift or value is Reduce:  # Lark compares these by identity.
            return value.name
        if isinstance(value, lark.load_grammar.Grammar):  # Half of the size, and only for building.
            return type(None), ()
        if isinstance(value, lark.lexer.BasicLexer):
            _ = value.scanner
        if isinstance(value, re.Pattern):
            return _KeptPattern, (pickle.dumps(_compilation(value)),)
        return NotImplemented


def _compilation(pattern: re.Pattern[str]) -> tuple[Any, tuple[Any, ...]]:
    """A call that makes `pattern`: the last step of `re.compile`, where we know what that is."""
    text, flags, groups = pattern.pattern, pattern.flags, dict(pattern.groupindex)
    if sys.version_info >= (3, 15):
        return re.compile, (text, flags)
    compiler = import_module("re._compiler" if sys.version_info >= (3, 11) else "sre_compile")
    code = list(map(int, compiler._code(sre_parse.parse(text, flags), flags)))
    names = {number: name for name, number in groups.items()}
    numbered = tuple(map(names.get, range(pattern.groups + 1)))
    return compiler._sre.compile, (text, flags, code, pattern.groups, groups, numbered)


class _KeptPattern:
    """Stands for a pattern, which is unpickled on first use: a run needs a sixth of them."""

    def __init__(self, compilation: bytes) -> None:
        self._compilation = compilation

    def __getattr__(self, name: str) -> Any:
        make, arguments = pickle.loads(self._compilation)
        return vars(self).setdefault(name, getattr(make(*arguments), name))
