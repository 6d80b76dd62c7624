"""Which input goes with which file in a folder of golden files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from hlo_opt.errors import UsageError
from hlo_opt.tools.golden import Verdict

_HEAD_BYTES = 4096


def pair_files(inputs: Sequence[str], folder: str) -> dict[str, str]:
    """The input of each golden file. What is in a folder keeps its path below that folder."""
    pairs: dict[str, str] = {}
    for given in inputs:
        if given == "-":
            raise UsageError("standard input has no name, so it needs a golden file of its own")
        is_folder = os.path.isdir(given)
        found = _modules_in(Path(given), Path(folder)) if is_folder else [Path(given)]
        if not found:
            raise UsageError(f"'{given}' holds no .hlo file and no .txt file with HLO in it")
        for path in found:
            golden = str(Path(folder, path.relative_to(given) if is_folder else path.name))
            if pairs.setdefault(golden, str(path)) != str(path):
                raise UsageError(f"'{pairs[golden]}' and '{path}' would share '{golden}'")
    return pairs


def orphans(inputs: Sequence[str], folder: str, pairs: dict[str, str]) -> list[Verdict]:
    """The golden files whose input has gone from the folders, and which so guard nothing."""
    if not all(map(os.path.isdir, inputs)):
        return []
    found = map(str, _modules_in(Path(folder), *map(Path, inputs)))
    return [Verdict("orphaned", "", golden) for golden in found if golden not in pairs]


def _modules_in(folder: Path, *others: Path) -> list[Path]:
    """The files of HLO under `folder`, apart from those in any of `others` that lies inside it."""
    inner = [each for each in map(_real, others) if each.is_relative_to(_real(folder))]
    return [
        path
        for path in sorted(folder.rglob("*"))
        if _holds_hlo(path) and not any(map(_real(path).is_relative_to, inner))
    ]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` would raise on a link to itself.


def _holds_hlo(path: Path) -> bool:
    """XLA dumps modules as `.txt`, beside other `.txt` files."""
    if path.suffix != ".txt" or not path.is_file():
        return path.suffix == ".hlo" and not path.is_dir()
    try:
        with path.open("rb") as file:
            return b"HloModule" in file.read(_HEAD_BYTES).replace(b"\0", b"")
    except OSError:
        return True  # Checking it will say what is wrong.
