"""Fixtures for all tests."""

import importlib
import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import hlo_opt
from hlo_opt.cli.main import command

os.environ["JAX_PLATFORMS"] = "cpu"

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=3000, derandomize=False
)
settings.load_profile("quick")


def checked_run(passes, text):
    """Run `passes` on `text` with every check, and return the module.

    The input and each result are verified, the result must print and read back as itself, and the
    pipeline must say truthfully whether it changed anything.
    """
    module = hlo_opt.parse(text)
    before = hlo_opt.to_text(module)
    changed = hlo_opt.run_passes(module, passes)
    after = hlo_opt.to_text(module)
    assert changed or after == before, "the passes changed the module and said that they had not"
    assert hlo_opt.optimize(after) == after
    return module


@pytest.fixture(scope="session")
def optimize():
    return checked_run


@pytest.fixture(scope="session")
def cli():
    """Run `hlo-opt` in this process. The result has `exit_code`, `stdout` and `stderr`."""

    def run(*args, input=None):
        return CliRunner().invoke(
            command, list(map(str, args)), input, catch_exceptions=False, prog_name="hlo-opt"
        )

    return run


@pytest.fixture(scope="session")
def shared():
    """The folder with the corpus and XLA's oracle."""
    folder = Path(os.environ.get("HLO_SHARED", ""))
    if not (folder / "corpus").is_dir():
        pytest.skip("HLO_SHARED does not name the corpus folder")
    return folder


@pytest.fixture(scope="session")
def xla(shared):
    """XLA's own parser, verifier and passes, from jaxlib."""
    pytest.importorskip("jaxlib")
    sys.path.insert(0, str(shared / "tools"))
    return importlib.import_module("xla_oracle")
