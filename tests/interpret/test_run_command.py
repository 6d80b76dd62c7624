"""`hlo-opt run` and its .npz files."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from hlo_opt.interpret import random_value
from hlo_opt.interpret.conversion import widen
from hlo_opt.ir import TYPES, array_shape
from tests.interpret.support import array, assert_same

SUM = """ENTRY e {
  x = f32[3] parameter(0)
  y = f32[3] parameter(1)
  ROOT r = f32[3] subtract(x, y)
}"""


def saved(*unnamed, **named):
    np.savez(file := io.BytesIO(), *unnamed, **named)
    return file.getvalue()


@pytest.fixture
def run_on(cli, tmp_path):
    def run(text, data, *options):
        (tmp_path / "in.npz").write_bytes(data)
        return cli("run", "-", "--inputs", tmp_path / "in.npz", *options, input=text)

    return run


@pytest.mark.parametrize(
    "data",
    [
        saved(y=np.ones(3), x=np.arange(3)),
        saved(np.arange(3), np.ones(3)),
        saved(**{"1": np.ones(3, ">f4"), "0": np.arange(3.0)}),
    ],
    ids=["names", "order", "numbers"],
)
def test_inputs_are_found(run_on, data):
    assert run_on(SUM, data).stdout == "result  f32[3]  {-1.0, 0.0, 1.0}\n"


def test_every_type_and_tuple_survives_a_round_trip(run_on, tmp_path):
    kinds = [kind for kind in TYPES.values() if kind.is_array]
    text = (
        f"ENTRY e {{ p = (token[], ({', '.join(f'{kind}[50]' for kind in kinds)})) parameter(0) }}"
    )
    values = [random_value(array_shape(kind, [50]), 0, salted=True) for kind in kinds]
    data = saved(**{f"p/1/{n}": widen(x) for n, x in enumerate(values)})
    for _ in range(2):
        assert run_on(text, data, "--outputs", tmp_path / "out.npz").exit_code == 0
        data = (tmp_path / "out.npz").read_bytes()
        results = np.load(io.BytesIO(data))
        for n, x in enumerate(values):
            assert_same(widen(results[f"result/1/{n}"]), widen(x))


@pytest.mark.parametrize("kind", ["bf16", "f8e4m3fn", "s4"])
def test_arrays_of_ml_dtypes_may_be_saved_as_they_are(run_on, kind):
    result = run_on(f"ENTRY e {{ p = {kind}[2] parameter(0) }}", saved(p=array(kind, [3, -2])))
    assert result.stdout.replace(".0", "") == f"result  {kind}[2]  {{3, -2}}\n"


def with_header(text):
    return zipped("x.npy", b"\x93NUMPY\x01\x00" + bytes([len(text), 0]) + text.encode())


def zipped(name, data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
    return file.getvalue()


GOOD = saved(x=np.ones(3), y=np.ones(3))
BAD_FILES = {
    "empty": (b"", "not an .npz file"),
    "text": (b"1, 2, 3\n", "not an .npz file"),
    "cut": (GOOD[:200], "not an .npz file"),
    "flipped": (GOOD.replace(b"\xf0?", b"\xf1?", 1), "not an .npz file"),
    "objects": (saved(x=np.array([{}]), y=np.ones(3)), "not an .npz file of numbers"),
    "bzip2": (zipped("x.npy", "", zipfile.ZIP_BZIP2), "compressed in another way"),
    "odd keys": (with_header("{b'descr': 1, 'shape': 2}"), "not an .npz file"),
    "absurd size": (
        with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({10**23},)}}"),
        "not an .npz file",
    ),
    "other zip": (zipped("notes.txt", "hello"), "'notes.txt' is not an array"),
    "missing": (saved(x=np.ones(3), yy=np.ones(3)), "no array 'y', for parameter 1; did you mean"),
    "extra": (saved(x=np.ones(3), y=np.ones(3), z=np.ones(3)), "no parameter takes the array 'z'"),
    "too few": (saved(np.ones(3)), "holds 1 arrays, but the module takes 2"),
    "shape": (
        saved(x=np.ones(4), y=np.ones(3)),
        "%x needs f32[3], but was given an array of shape",
    ),
    "strings": (saved(x=np.array(list("abc")), y=np.ones(3)), "elements of type <U1"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_a_message(run_on, tmp_path, case):
    data, message = BAD_FILES[case]
    result = run_on(SUM, data, "--outputs", tmp_path / "out.npz")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "in.npz: error: " in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.filterwarnings("error")
def test_inputs_of_another_byte_order_or_range_convert_quietly(run_on):
    text = "ENTRY e { x = s32[] parameter(0)  y = f32[] parameter(1)  t = tuple(x, y) }"
    result = run_on(text, saved(x=np.array(3, ">f2"), y=1e300))
    assert (result.stdout.split()[2::3], result.stderr) == (["3", "inf"], "")


def test_a_missing_file_gets_a_message(cli, tmp_path):
    result = cli("run", "-", "--inputs", tmp_path / "none.npz", input=SUM)
    assert "none.npz: error: cannot read it: No such file" in result.stderr


def test_the_seed_picks_the_arguments(cli):
    first, again, other = (cli("run", "-", "--seed", n, input=SUM).stdout for n in (1, 1, 2))
    assert first == again != other


def test_a_large_result_is_summarized(run_on):
    data = saved(np.array([*range(8), np.nan, -np.inf]))
    summary = run_on("ENTRY e { p = f32[10] parameter(0) }", data).stdout
    assert summary == "result  f32[10]  min 0, max 7, mean 3.5, 1 NaN, 1 infinite\n"


def test_each_device_may_have_its_own_inputs(run_on):
    text = "HloModule m, replica_count=2\nENTRY e { p = s32[] parameter(0) }"
    result = run_on(text, saved(p=1, **{"device1/p": 2}))
    assert result.stdout == "device0/result  s32[]  1\ndevice1/result  s32[]  2\n"


def test_budgets_are_adjustable(cli):
    result = cli("run", "-", "--max-memory=16", input=SUM)
    assert result.exit_code == 1
    assert "needs 36 bytes of memory; the budget is 16 (see --max-memory" in result.stderr
    assert "takes at least 3 steps" in cli("run", "-", "--max-steps=2", input=SUM).stderr
    assert cli("run", "-", "--max-memory=lots", input=SUM).exit_code == 2


def test_stand_ins_are_announced_and_effects_shown(cli):
    text = """ENTRY e {
      c = s32[] constant(4)
      log = f32[] custom-call(c), custom_call_target="f", custom_call_has_side_effect=true
    }"""
    assert "<stdin>:3:7: error: no value is defined" in cli("run", "-", input=text).stderr
    result = cli("run", "-", "--stand-ins", input=text)
    assert result.stdout.endswith("custom-call %log  s32[] 4\n")
    assert result.stderr == "warning: made-up values stand for the custom call 'f'\n"


def test_a_run_in_numpy_s_own_types_does_not_wait_for_ml_dtypes():
    script = """if True:
        import sys
        from hlo_opt.cli.main import command
        command.main(["run", "-"], standalone_mode=False)
        assert "ml_dtypes" not in sys.modules"""
    text = "ENTRY e { x = f16[2] parameter(0)  y = s8[2] convert(x)  t = tuple(x, y) }"
    subprocess.run([sys.executable, "-c", script], input=text, text=True, check=True)
