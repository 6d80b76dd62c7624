"""The attribute values that describe slices, padding, windows and convolutions."""

from typing import NamedTuple


class SliceDim(NamedTuple):
    """One dimension of `slice=`."""

    start: int
    limit: int
    stride: int = 1


class PadDim(NamedTuple):
    """One dimension of `padding=`. Negative `low` and `high` remove elements."""

    low: int = 0
    high: int = 0
    interior: int = 0


class WindowDim(NamedTuple):
    """One dimension of `window=`. `lhs_dilate` spreads the input, `rhs_dilate` the window."""

    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    lhs_dilate: int = 1
    rhs_dilate: int = 1
    rhs_reversal: bool = False


class DimLabels(NamedTuple):
    """`dim_labels=`: which dimension of a convolution's input, kernel and output is which."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input: int
    kernel_output: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]
