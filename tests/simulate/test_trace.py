import json
from itertools import pairwise

import pytest

import hlo_opt
from hlo_opt.simulate import Event, Report
from hlo_opt.simulate.trace import trace_text
from tests.synchronization.support import EXAMPLES, example


@pytest.mark.parametrize(
    ("name", "track"), [("dma-parallel-loop", "the DMA core: engine"), ("scoreboard", "unit mem")]
)
def test_the_timeline_spans_the_run_and_no_lane_overlaps(cli, tmp_path, name, track):
    path = tmp_path / "trace.json"
    done = cli("simulate", "--json", "--trace", path, EXAMPLES / name / "expected.hlo")
    records = json.loads(path.read_text())["traceEvents"]
    bars = sorted((r["pid"], r["tid"], r["ts"], r["dur"]) for r in records if r["ph"] == "X")
    assert track in [record["args"]["name"] for record in records if record["ph"] == "M"]
    assert max(start + length for *_, start, length in bars) == json.loads(done.stdout)["cycles"]
    assert all(a[:2] != b[:2] or a[2] + a[3] <= b[2] for a, b in pairwise(bars))


def test_seconds_become_microseconds():
    report = Report(hlo_opt.parse(example("scoreboard")), "any", events=[Event("t", "e", 2, 0.5)])
    bar = json.loads(trace_text(report))["traceEvents"][1]
    assert (bar["ts"], bar["dur"]) == (2e6, 5e5)


def test_a_hazard_is_marked_and_the_bug_model_can_be_turned_off(cli, tmp_path):
    text = hlo_opt.optimize(example("scoreboard"), "software-scoreboard{pvc-war-wa=false}")
    assert cli("simulate", "-", "--trace", tmp_path / "t.json", input=text).exit_code == 1
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"][-1]["name"] == "pvc-war"
    assert cli("simulate", "-", "--no-pvc-bug", input=text).exit_code == 0
