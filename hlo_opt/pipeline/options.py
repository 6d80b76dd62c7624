"""The options of a pass, as its function's signature declares them."""

from __future__ import annotations

import inspect
import math
import re
import types
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from hlo_opt.errors import UsageError, suggestion
from hlo_opt.passes import Pass, Size

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PREFIXES = {letter: power for power, letter in enumerate("kmgt", 1)}


class Option(NamedTuple):
    """One option. `kind` names its type for people; `read` raises ValueError on a bad value."""

    name: str
    kind: str
    read: Callable[[str], Any]
    default: Any
    help: str


def read_size(text: str) -> int:
    """Bytes, as in `4096`, `64MiB` or `1.5GB`. A unit without its `B` is binary too."""
    match = re.fullmatch(r"(\d{1,30}(?:\.\d{1,30})?) ?(?:([kmgt])(i?b?)|b?)", text.lower())
    if not match or ("." in match[1] and not match[2]):
        raise ValueError(text)
    if not match[2]:
        return int(match[1])
    unit: int = (1000 if match[3] == "b" else 1024) ** _PREFIXES[match[2]]
    return int(float(match[1]) * unit)


def _read_flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(text)
    return _FLAGS[text.lower()]


def _read_real(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


_KINDS: dict[Any, tuple[str, Callable[[str], Any]]] = {
    bool: ("true or false", _read_flag),
    int: ("an integer", int),
    float: ("a number", _read_real),
    str: ("text", str),
    Size: ("a size like 64MiB", read_size),
}


def _kind(annotation: Any) -> tuple[str, Callable[[str], Any]]:
    if get_origin(annotation) in (Union, types.UnionType):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal:
        choices = get_args(annotation)
        return " or ".join(choices), lambda text: choices[choices.index(text)]
    return _KINDS.get(annotation, _KINDS[str])


@cache
def options_of(row: Pass) -> dict[str, Option]:
    """The options by name, spelled with `-`."""
    options = {}
    for each in inspect.signature(row.load(), eval_str=True).parameters.values():
        if each.kind is each.KEYWORD_ONLY:
            annotation = type(each.default) if each.annotation is each.empty else each.annotation
            notes: list[Any] = []
            if get_origin(annotation) is Annotated:
                annotation, *notes = get_args(annotation)
            kind, read = _kind(annotation)
            for check in filter(callable, notes):
                read = _checked(read, check)
            name = each.name.replace("_", "-")
            help_text = " ".join(note for note in notes if isinstance(note, str))
            options[name] = Option(name, kind, read, each.default, help_text)
    return options


def _checked(read: Callable[[str], Any], check: Callable[[Any], Any]) -> Callable[[str], Any]:
    def read_and_check(text: str) -> Any:
        check(value := read(text))
        return value

    return read_and_check


def read_options(row: Pass, given: list[tuple[str, str]]) -> dict[str, Any]:
    """The keyword arguments for a pass, from the options as written."""
    options, values = options_of(row), {}
    for key, text in given:
        option = options.get(key.replace("_", "-"))
        if option is None:
            hint = suggestion(key, list(options)) or f"; it has {', '.join(options) or 'none'}"
            raise UsageError(f"{row.name} has no option '{key}'{hint}")
        if (keyword := option.name.replace("-", "_")) in values:
            raise UsageError(f"{row.name} is given the option '{key}' twice")
        try:
            values[keyword] = option.read(text)
        except ValueError:
            raise UsageError(f"{row.name}: {key} takes {option.kind}, not '{text}'") from None
        except UsageError as error:
            raise UsageError(f"{row.name}: {key}={text}: {error.message}") from None
    for option in options.values():
        if (
            option.default is inspect.Parameter.empty
            and option.name.replace("-", "_") not in values
        ):
            raise UsageError(f"{row.name} needs the option '{option.name}', {option.kind}")
    return values
