"""Run with `pytest examples/ci`; add `--hlo-update` to accept a change."""

from pathlib import Path

import pytest

MODELS = sorted(Path(__file__).with_name("models").glob("*.hlo"))


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_hlo_is_unchanged(hlo_golden, model):
    hlo_golden(model, f"golden/{model.name}", passes="simplify")
