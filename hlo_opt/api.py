"""The functions that `hlo_opt` exports. Each imports what it needs, since start-up time counts."""

from __future__ import annotations

import warnings

from hlo_opt.collector import rare_collections
from hlo_opt.errors import HloWarning, Source
from hlo_opt.ir import Module
from hlo_opt.pipeline.job import Job
from hlo_opt.text.read.reader import read_module
from hlo_opt.text.write.styles import PrintOptions, print_module


@rare_collections()
def parse(text: str, name: str = "<string>", *, allow_unknown_attributes: bool = False) -> Module:
    """Read a module. Bad text raises an `HloError` that points into the file `name`."""
    return read_module(Source(text, name), allow_unknown_attributes)


@rare_collections()
def to_text(module: Module, style: str = "long", options: PrintOptions | None = None) -> str:
    """Print a module in one of the styles of `--print`."""
    return print_module(module, style, options)


@rare_collections()
def run_passes(
    module: Module, passes: str, *, verify: bool = True, validate: bool = False, seed: int = 0
) -> bool:
    """Run a pipeline, written as for `--passes`, on `module`; say whether it changed.

    With `validate`, a pass that changes the program's meaning raises an `HloError`, and whatever
    could not be checked is an `HloWarning`.
    """
    from hlo_opt.pipeline.plan import read_plan
    from hlo_opt.pipeline.runner import run_plan

    if not validate:
        return run_plan(read_plan(passes), module, verify)
    from hlo_opt.pipeline.validation import Validation

    validation = Validation(seed)
    changed = run_plan(read_plan(passes), module, True, [validation])
    for name, findings in validation.findings:
        for finding in findings:
            if not finding.was_checked:
                warnings.warn(f"{name}: {finding}", HloWarning, 2)
    return changed


@rare_collections()
def optimize(text: str, passes: str = "", style: str = "long", *, verify: bool = True) -> str:
    """Read `text`, run `passes` and print the result: `hlo-opt --passes=... --print=...`."""
    return Job(passes, style, verify=verify).run(Source(text))
