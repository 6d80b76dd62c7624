"""Setting up a process that lives for a fraction of a second. The Python API does none of this."""

import os
import sys
from importlib import import_module
from io import BufferedWriter, RawIOBase, TextIOWrapper
from types import ModuleType
from typing import IO, Any

# click and Lark import these for features that a run seldom uses: a tenth of our start-up.
_SELDOM_USED = """getpass hashlib linecache pkgutil tempfile tokenize traceback
    lark.parsers.cyk lark.parsers.xearley"""


class _Deferred(ModuleType):
    """Stands for a module, which is imported when one of its names is first used.

    `importlib.util.LazyLoader` would not wait: in most versions of Python, `import` sets it off.
    """

    def _real(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return import_module(self.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real(), name, value)


def prepare_process() -> None:
    for name in _SELDOM_USED.split():
        sys.modules.setdefault(name, _Deferred(name))
    _settle_streams()


def _settle_streams() -> None:
    """Python has None for a closed stream. Data then fails with an OSError; messages are lost."""
    sys.stdin = sys.stdin or _null_device("r", os.O_WRONLY)
    sys.stdout = sys.stdout or _null_device("w", os.O_RDONLY)
    sys.stderr = sys.stderr or _null_device("w", os.O_WRONLY)
    if isinstance(sys.stdout, TextIOWrapper) and isinstance(sys.stdout.buffer, RawIOBase):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would be no error.
        sys.stdout = TextIOWrapper(BufferedWriter(sys.stdout.buffer), line_buffering=True)
    if isinstance(sys.stderr, TextIOWrapper):  # Paths and names come out as they went in.
        sys.stderr.reconfigure(encoding="utf-8", errors="surrogateescape")


def _null_device(mode: str, access: int) -> IO[Any]:
    return open(os.open(os.devnull, access), mode)
