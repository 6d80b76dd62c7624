"""Rewriting the JSON in `backend_config`: sorting its keys, and blanking those that users mask."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from hlo_opt.ir import Module


def sorted_config(config: str) -> str:
    """A JSON object with sorted keys and no spaces. Any other text is returned as it is."""
    record = _record(config)
    return config if record is None else json.dumps(record, separators=(",", ":"), sort_keys=True)


def mask_configs(module: Module, masks: Sequence[str]) -> None:
    """Blank each key whose dotted path, such as `custom_call_config.body`, ends in a mask."""
    endings = tuple(f".{mask}" for mask in masks)

    @cache
    def masked(config: str) -> str:
        record = _record(config)
        return json.dumps(record, separators=(",", ":")) if _blank(record, endings) else config

    for each in module.instructions():
        if "backend_config" in each.attrs:
            each.attrs = each.attrs.replace(backend_config=masked(each.attrs["backend_config"]))


def _record(config: str) -> dict[str, Any] | None:
    try:
        record = json.loads(config)
        json.dumps(record, allow_nan=False)  # A number past a double's range would be lost.
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _blank(record: Any, endings: tuple[str, ...]) -> bool:
    found = False
    waiting = [("", record)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, list):
            waiting += [(path, item) for item in value]
        elif isinstance(value, dict):
            for key in value:
                if f"{path}.{key}".endswith(endings):
                    value[key], found = "", True
                else:
                    waiting.append((f"{path}.{key}", value[key]))
    return found
