"""The parsers that are kept on disk."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from lark import UnexpectedInput

from hlo_opt.grammars import load_grammar


def test_a_kept_parser_reads_as_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    new, new_patterns = load_grammar("pipeline", ["pipeline"])
    monkeypatch.setattr("re._compile", None)  # The kept one compiles nothing.
    kept, kept_patterns = load_grammar("pipeline", ["pipeline"])
    text = "a{b='c d'},fix(e)"
    tree, found = kept.parse(text), kept_patterns["VALUE"].findall(text)
    monkeypatch.undo()
    assert (tree, found) == (new.parse(text), new_patterns["VALUE"].findall(text))
    with pytest.raises(UnexpectedInput):
        kept.parse("a{")


def test_a_kept_parser_is_not_used_for_other_start_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_grammar("pipeline", ["pipeline"])
    assert load_grammar("pipeline", ["option"])[0].parse("a=1").children == ["a", "1"]
    assert len(list(tmp_path.glob("hlo-opt/*"))) == 2


def test_the_package_of_a_clone_finds_its_grammar():
    """Python prefers it to an installed one. `-S` hides what an editable install has set up."""
    script = "import hlo_opt; print(hlo_opt.parse('e { x = f32[] parameter(0) }').entry.root.name)"
    libraries = {"PYTHONPATH": sysconfig.get_path("purelib")}
    words = [sys.executable, "-S", "-c", script]
    clone = Path(__file__).parents[1]
    assert subprocess.check_output(words, cwd=clone, env=os.environ | libraries) == b"x\n"
