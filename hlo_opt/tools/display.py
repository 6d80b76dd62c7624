"""Users' text, sizes and tables, as people are shown them."""

from __future__ import annotations

from collections.abc import Container, Sequence


def printable(text: str) -> str:
    """With escapes for control characters and stray bytes, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in as_utf8(text))


def as_utf8(text: str) -> str:
    """Under an ASCII locale Python leaves the bytes of a path or an argument undecoded."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def size_text(count: int) -> str:
    """Bytes for people: `512 B`, `1.50 MiB`."""
    power = min(max(abs(count).bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.2f} {' KMGTP'[power]}iB" if power else f"{count} B"


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """A line for each row, in columns two spaces apart. Those in `right` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{'<>'[n in right]}{width}}}" for n, width in enumerate(widths))
    return [form.format(*row).rstrip() for row in rows]
