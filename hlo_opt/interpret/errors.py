"""The two ways in which a valid module may fail to run."""

from hlo_opt.errors import HloError


class OverBudget(HloError):
    """The run needs more memory or steps than its `Budget` allows, or calls nest too deep."""


class CannotRun(HloError):
    """No value is defined: an unknown custom call, a `{...}` constant, a deadlock and the like."""
