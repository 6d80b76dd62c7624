"""Short ways to run a few lines of HLO, here and in XLA."""

from unittest import mock

import numpy as np

import hlo_opt
from hlo_opt.interpret import arrays_in, dtype_of, evaluate, random_arguments
from hlo_opt.interpret.conversion import widen
from hlo_opt.interpret.values import type_of
from hlo_opt.ir import TYPES


def array(kind, values):
    return np.array(values).astype(dtype_of(TYPES[kind]))


def shape(x):
    return f"{type_of(x.dtype)}[{','.join(map(str, x.shape))}]"


def reducer(name, opcode, kind="f32"):
    return f"""{name} {{
      a = {kind}[] parameter(0)
      b = {kind}[] parameter(1)
      ROOT r = {kind}[] {opcode}(a, b)
    }}"""


def program(body, *arguments, before=""):
    """A module whose parameters p0, p1, ... fit `arguments`."""
    lines = [f"p{n} = {shape(x)} parameter({n})" for n, x in enumerate(arguments)]
    return "\n".join(["HloModule m", before, "ENTRY main {", *lines, body, "}"])


def run(body, *arguments, before="", **options):
    return evaluate(hlo_opt.parse(program(body, *arguments, before=before)), arguments, **options)


def assert_same(got, want):
    """Equal types, shapes and values; the sign of zero counts, that of NaN does not."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = widen(got), widen(want)
    np.testing.assert_array_equal(got, want)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def in_xla(xla, text, arguments):
    """Every array that XLA gives on its first device, then on the next, for each result."""
    with mock.patch.object(xla, "_random", lambda _shape, _signed, number, *_: arguments[number]):
        results = xla.execute(xla.parse(text))
    return results[: len(results) // 2]


def assert_like_xla(xla, text, arguments=None, tolerance=1e-5):
    module = hlo_opt.parse(text)
    arguments = random_arguments(module) if arguments is None else arguments
    ours = arrays_in(evaluate(module, arguments))
    for (index, got), want in zip(ours, in_xla(xla, text, arguments), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        source = module.entry.root.operands[index[0]] if index else module.entry.root
        note = f"{source!r} {dict(source.attrs)}"
        if widen(got).dtype.kind in "fc":
            np.testing.assert_allclose(widen(got), widen(want), tolerance, tolerance, err_msg=note)
        else:
            np.testing.assert_array_equal(widen(got), widen(want), err_msg=note)


def all_of(lines):
    """A body that returns the result of each of `lines`, which have no names yet."""
    named = [f"r{number} = {line}" for number, line in enumerate(lines)]
    return "\n".join([*named, f"ROOT all = tuple({', '.join(f'r{n}' for n in range(len(lines)))})"])
