"""The custom calls of JAX's linear algebra, against JAX's own results."""

import numpy as np
import pytest

import hlo_opt
from hlo_opt.interpret import CannotRun, arrays_in, evaluate, random_value
from hlo_opt.ir import TYPES, array_shape
from tests.interpret.support import array, assert_like_xla, program, run


@pytest.mark.parametrize("kind", ["f32", "c64"])
def test_decompositions_agree_with_jax(xla, kind):
    jax = xla._jax_on_cpu()
    linalg = jax.lax.linalg

    def everything(square, tall):
        definite = square @ square.conj().swapaxes(1, 2) + np.eye(4, dtype=square.dtype)
        packed, taus = jax.numpy.linalg.qr(tall, mode="raw")
        return [
            linalg.cholesky(definite),
            linalg.cholesky(-definite),
            linalg.lu(tall),
            linalg.qr(tall),
            linalg.qr(tall, full_matrices=False, pivoting=True),
            linalg.ormqr(packed.mT, taus, tall, transpose=True),
            linalg.eigh(definite, lower=False),
            linalg.eig(square),
            linalg.svd(tall, full_matrices=False),
            linalg.svd(tall, compute_uv=False, algorithm=linalg.SvdAlgorithm.QR),
            linalg.schur(square),
            linalg.hessenberg(square),
            linalg.tridiagonal(definite),
            linalg.triangular_solve(definite, tall, transpose_a=True, conjugate_a=True),
            linalg.tridiagonal_solve(square[:, 0], square[:, 1] + 2, square[:, 2], square),
        ]

    arguments = [random_value(array_shape(TYPES[kind], [2, rows, 4]), rows) for rows in (4, 6)]
    lowered = jax.jit(everything).lower(*arguments)
    ours = arrays_in(evaluate(hlo_opt.parse(lowered.as_text("hlo")), arguments))
    for (_, got), want in zip(ours, jax.tree.leaves(lowered.compile()(*arguments)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


EIGH = """r = (f32[2,2], f32[2], s32[]) custom-call(p0), custom_call_target="lapack_ssyevd_ffi",
    backend_config={mode = 86 : ui8, uplo = 76 : ui8}"""


def test_a_matrix_that_is_not_finite_fails():
    _, values, info = run(EIGH, array("f32", [[2, np.nan], [0, 1]]))
    assert (values.tolist(), info) == ([1, 2], 0)
    _, values, info = run(EIGH, array("f32", [[2, 0], [np.inf, 1]]))
    assert np.isnan(values).all()
    assert info != 0


@pytest.mark.parametrize("dims", [(2, 3), (3, 3), (2,)])
def test_operands_that_do_not_fit_are_an_error(dims):
    with pytest.raises(CannotRun, match="lapack_ssyevd_ffi does not take"):
        run(EIGH, np.ones(dims, np.float32))


@pytest.mark.parametrize("kind", ["f32", "c64"])
def test_the_qr_that_tpu_dumps_have_agrees_with_xla(xla, kind):
    body = f"""qr = ({kind}[2,5,3], {kind}[2,3]) custom-call(p0), custom_call_target="Qr"
      r = get-tuple-element(qr), index=0
      taus = get-tuple-element(qr), index=1
      q = {kind}[2,5,3] custom-call(r, taus),
        custom_call_target="ProductOfElementaryHouseholderReflectors"
      ROOT all = tuple(r, taus, q)"""
    tall = random_value(array_shape(TYPES[kind], [2, 5, 3]), 0)
    assert_like_xla(xla, program(body, tall), [tall])


@pytest.mark.parametrize("uplo", ["true : ui8", "99999999 : ui8"])
def test_a_letter_that_is_none_is_no_crash(uplo):
    _, values, _ = run(EIGH.replace("76 : ui8", uplo), array("f32", [[2, 0], [0, 1]]))
    assert values.tolist() == [1, 2]
