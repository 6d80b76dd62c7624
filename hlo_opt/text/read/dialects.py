"""Undoing what happens to HLO text on its way to us. Lines and visible columns stay put."""

from __future__ import annotations

import re
import warnings

from hlo_opt.errors import HloWarning, Source

_LOG_PREFIX = r"""(?mx) ^ (?:
    [IWEF] \d{4} \ [\d:.]+ \ + (?: [\d:.]+ \ + )? \d+ \ [\w./-]+:\d+ \] \ ?     # glog and absl
  | \d{4}-\d\d-\d\d \ [\d:.]+ : \ [IWEF] \ [\w./-]+:\d+ \] \ ?                  # TensorFlow
  | \[? (?: \d{4}-\d\d-\d\d [T\ ] )? \d\d:\d\d:\d\d [\d.,]* (?: Z | [+-]\d\d:?\d\d )? \]? :? \ ?
)+"""


def tidied(source: Source) -> Source:
    """With plain newlines, no byte-order mark or colours, and plain spaces outside strings."""
    text = source.text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[\d;]*[mK]", "", text)
    if "\xa0" in text:
        text = re.sub(r'("(?:[^"\\\n]|\\.)*")|\xa0', lambda found: found[1] or " ", text)
    return source if text is source.text else Source(text, source.name, source.first_line)


def without_log(source: Source) -> Source | None:
    """The module alone, if `source` is a log with a prefix on its lines."""
    text, count = re.subn(_LOG_PREFIX, lambda prefix: " " * len(prefix[0]), source.text)
    start = re.search(r"\bHloModule\b|^ *ENTRY\b", text, re.MULTILINE)
    ends = list(re.finditer(r'^ *\}(, execution_thread="[^"]*")? *$', text, re.MULTILINE))
    if not (count and start and ends):
        return None
    warnings.warn(f"{source.name}: read as a log, without its prefixes and messages", HloWarning, 2)
    before = re.sub(".", " ", text[: start.start()])
    return Source(before + text[start.start() : ends[-1].end()], source.name, source.first_line)


def split_modules(source: Source) -> list[Source]:
    """The pieces between `// -----` marks; a second header in a piece starts another."""
    whole = tidied(source)
    text, cuts, has_header = whole.text, [0], False
    for mark in re.finditer(r"// -----|^(HloModule)\b", text, re.MULTILINE):
        if has_header or not mark[1]:
            cuts.append(mark.start())
        has_header = bool(mark[1])
    pieces = [
        Source(text[start:end], whole.name, whole.line_of(start))
        for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)
    ]
    return [piece for piece in pieces if re.sub("//.*", "", piece.text).strip()] or [whole]
