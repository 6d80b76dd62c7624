"""`--load` and entry points. They change the table of passes, so each run is its own process."""

import os
import subprocess
import sys

import pytest

MODULE = "ENTRY e { x = f32[] parameter(0) }"
RENAME = '''
def run(module, *, to: str = "renamed") -> bool:
    """Rename the module."""
    module.name = to
    return True
'''


@pytest.fixture
def program(tmp_path):
    def run(*words, script="from hlo_opt.__main__ import main; main()"):
        settings = os.environ | {"PYTHONPATH": str(tmp_path)}
        options = {"input": MODULE, "capture_output": True, "text": True, "cwd": tmp_path}
        return subprocess.run([sys.executable, "-c", script, *words], env=settings, **options)

    return run


def test_a_file_with_run_is_a_pass_with_options(program, tmp_path):
    (tmp_path / "my_pass.py").write_text(RENAME)
    done = program("--load=my_pass.py", "--load=./my_pass.py", "--passes=my-pass{to=mine}", "-")
    assert done.stdout.startswith("HloModule mine,")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\nx.y", "bad.py:2: AttributeError"),
        ("def run(:", "SyntaxError"),
        ("x = 1", "neither run(module) nor PASSES"),
        ("PASSES = [print]", "must be a list of"),
        ("from hlo_opt.passes import Pass\nPASSES = [Pass('dce', print, '')]", "already a pass"),
    ],
)
def test_a_bad_file_gets_one_line(program, tmp_path, code, message):
    (tmp_path / "bad.py").write_text(code)
    done = program("--load=bad.py", "-")
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (2, True, 1)


@pytest.fixture
def _installed(tmp_path):
    (tmp_path / "acme.py").write_text(RENAME)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hlo_opt.passes]\nacme = acme:run\nabsent = nowhere\n")


@pytest.mark.usefixtures("_installed")
def test_entry_points(program):
    done = program("--passes=acme,dce", "-")
    assert done.stdout.startswith("HloModule renamed,")
    assert "cannot load the plug-in absent = nowhere" in done.stderr
    assert "acme" in program("--list-passes").stdout.split(",")


@pytest.mark.usefixtures("_installed")
def test_built_in_passes_do_not_wait_for_entry_points(program):
    script = f"import sys, hlo_opt; hlo_opt.optimize({MODULE!r}, 'dce'); print(*sys.modules)"
    loaded = program(script=script).stdout.split()
    assert "hlo_opt.passes" in loaded
    assert not {"acme", "hlo_opt.passes.plugins", "importlib.metadata"} & set(loaded)
