"""Metadata that stays text until someone looks at it, as nobody does at most of a dump's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hlo_opt.ir import Metadata
from hlo_opt.text.read.syntax import parser
from hlo_opt.text.values.records import read_metadata

_OP_NAME = ', metadata={op_name="'
_LONGEST_SCOPE = 1000


class PrintedMetadata(Metadata):
    """Metadata in the very form that the printer would give it."""

    __slots__ = ()

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def fields(self) -> Mapping[str, Any]:
        if not hasattr(self, "_fields"):
            self._fields = dict(read_metadata(parser().parse(self.text[2:], "attribute")[1]).fields)
        return self._fields


def within(scope: Metadata, metadata: Metadata) -> Metadata:
    """`metadata` with the `op_name` of `scope` before its own, as when a call is inlined."""
    outer, inner = scope.text, metadata.text
    if not (outer.startswith(_OP_NAME) and inner.startswith(_OP_NAME)):
        return metadata
    end = outer.find('"', len(_OP_NAME))
    if outer[end - 1] == "\\" or end > _LONGEST_SCOPE:
        return metadata
    return PrintedMetadata(f"{outer[:end]}/{inner[len(_OP_NAME) :]}")
