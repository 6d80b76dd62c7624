"""Reading the user's files, and writing them whole or not at all."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from typing import BinaryIO

from hlo_opt.errors import HloError, Source, UsageError

MAX_BYTES = 1 << 30
_CHUNK = 1 << 22


def read_source(path: str) -> Source:
    """The text of a file, or of standard input for `-`: UTF-8, UTF-16 or UTF-32."""
    name = "<stdin>" if path == "-" else path
    try:
        size = 0 if path == "-" else os.path.getsize(path)
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            # A pipe has no size, and may have no end.
            chunks = iter(lambda: file.read(max(size, _CHUNK)), b"")
            data = b"".join(islice(chunks, 0 if size > MAX_BYTES else MAX_BYTES // _CHUNK + 1))
        if max(size, len(data)) > MAX_BYTES:
            raise HloError("the input is over the limit of 1 GiB", source=Source("", name))
        return Source(data.decode(json.detect_encoding(data), "surrogateescape"), name)
    except OSError as error:
        raise HloError(f"cannot read it: {error.strerror}", source=Source("", name)) from None
    except UnicodeDecodeError as error:
        raise HloError(f"it is not text: {error.reason}", source=Source("", name)) from None


def write_text(path: str, text: str) -> None:
    """Write UTF-8 to a file, or to standard output for `-`."""
    with writing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once the block has ended well."""
    if not path:
        raise UsageError("the name of the output file is empty")
    try:
        if path == "-":
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            with open(path, "wb") as file:
                yield file
        else:
            with _replacing(os.path.realpath(path)) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "<stdout>" if path == "-" else path
        raise HloError(f"cannot write it: {error.strerror}", source=Source("", name)) from None


@contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    draft = os.path.join(os.path.dirname(path), f".hlo-opt-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(path):
            os.chmod(draft, os.stat(path).st_mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
