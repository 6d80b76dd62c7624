"""The forms in which a module can be printed."""

from __future__ import annotations

from typing import NamedTuple

from hlo_opt.errors import UsageError, suggestion
from hlo_opt.ir import Module
from hlo_opt.text.write import shorthand
from hlo_opt.text.write.printer import module_text

STYLES = ("long", "short", "xla", "canonical")


class PrintOptions(NamedTuple):
    """What XLA's print flags ask for."""

    metadata: bool = True
    large_constants: bool = True
    inline_stack_frames: bool = False
    compact_elements: bool = False
    """Whether to write `%t#0` in place of a `get-tuple-element`."""
    async_shorthand: bool | None = None
    """Whether to write `slice-start` and the like; by default each is as it was read."""
    masks: tuple[str, ...] = ()
    """The keys of `backend_config` to blank, as for `--mask`."""


def print_module(module: Module, style: str = "long", options: PrintOptions | None = None) -> str:
    """The text of `module`, which is left as it is."""
    if style not in STYLES:
        raise UsageError(f"unknown style '{style}'{suggestion(style, list(STYLES))}")
    options = options or PrintOptions()
    choice: shorthand.Choice = shorthand.as_read
    if options.masks:
        from hlo_opt.text.write.configs import mask_configs

        mask_configs(module := module.clone(), options.masks)
    if style == "canonical":
        from hlo_opt.text.write.canonical import make_canonical

        make_canonical(module := module.clone())
    if style == "xla":
        from hlo_opt.text.write.as_xla import rearrange_as_xla

        rearrange_as_xla(module := module.clone())
        choice = shorthand.where_possible
    if options.async_shorthand is not None:
        choice = shorthand.where_exact if options.async_shorthand else shorthand.never
    if options._replace(async_shorthand=None, masks=()) != PrintOptions():
        from hlo_opt.text.write import variations

        module = module.clone()
        if not options.metadata:
            variations.drop_metadata(module)
        if not options.large_constants:
            variations.elide_large_constants(module)
        if options.inline_stack_frames:
            variations.inline_stack_frames(module)
        if options.compact_elements:
            variations.compact_elements(module)
    return module_text(module, style == "short", choice)
