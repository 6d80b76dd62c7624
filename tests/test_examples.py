"""Each example's first line is a command, and `expected.hlo` is what it prints."""

import shlex
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*/input.hlo"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.parent.name)
def test_example(cli, monkeypatch, path):
    program, *words = shlex.split(path.read_text().partition("\n")[0].removeprefix("//"))
    monkeypatch.chdir(path.parent)
    assert program == "hlo-opt"
    assert cli(*words).stdout == path.with_name("expected.hlo").read_text()
