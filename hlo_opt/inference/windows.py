"""Sliding windows."""

from __future__ import annotations

from collections.abc import Sequence

from hlo_opt.inference.expect import expect, expect_count
from hlo_opt.inference.shapes import Dim
from hlo_opt.ir import UNBOUNDED, WindowDim


def window_positions(dims: Sequence[Dim], window: Sequence[WindowDim]) -> list[Dim]:
    """How many places the window takes in each of `dims`."""
    expect_count(window, len(dims), "dimension", "in window")
    return [
        (_positions(size, each), dynamic)
        for (size, dynamic), each in zip(dims, window, strict=True)
    ]


def _positions(size: int, window: WindowDim) -> int:
    least = min(window.size, window.stride, window.lhs_dilate, window.rhs_dilate)
    expect(least > 0, "a window with positive sizes, strides and dilations", least)
    if size == UNBOUNDED:
        return size
    padded = window.low + _dilated(size, window.lhs_dilate) + window.high
    return max((padded - _dilated(window.size, window.rhs_dilate)) // window.stride + 1, 0)


def _dilated(size: int, dilation: int) -> int:
    return size and (size - 1) * dilation + 1
