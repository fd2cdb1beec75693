"""Cholesky, and the solves, inverses and densities that rest on it."""

import itertools
from typing import Any

import jax
import numpy as np
import scipy.linalg
import scipy.stats
from numpy.typing import DTypeLike

from ... import _api as dl
from ..._api.arguments import DTYPES
from ..._plan import Shape
from ..checks import assert_close, assert_factors, assert_small, assert_solves, norm
from ..configuration import Configuration
from ..matrices import adjoint, minij, positive, random
from ..registry import case


def everything(a: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> Any:
    return {
        "cholesky": dl.cholesky(a, with_info=True),
        "vector": dl.solve(a, vector, assume_a="pos"),
        "matrix": dl.solve(a, matrix, assume_a="pos"),
        "inv": dl.inv(a, assume_a="pos"),
        "slogdet": dl.slogdet(a, assume_a="pos"),
    }


def check_everything(on: Configuration, a: np.ndarray, columns: int) -> None:
    n = a.shape[-1]
    vector, matrix = random((n,), a.dtype), random((*a.shape[:-1], columns), a.dtype)
    got = on.run(everything, a, vector, matrix)
    factor, info = got["cholesky"]
    assert_factors(a, factor)
    assert info.dtype == np.int32 and info.shape == a.shape[:-2] and not info.any()
    assert_solves(a, got["vector"][..., None], vector[:, None])
    assert_solves(a, got["matrix"], matrix)
    assert_small(a @ got["inv"] - np.eye(n), norm(a) * norm(got["inv"]), a.dtype)
    sign, logdet = got["slogdet"]
    assert sign.dtype == a.dtype and (sign == 1).all() and logdet.dtype == a.real.dtype
    exact = np.linalg.slogdet(a.astype("complex128")).logabsdet
    np.testing.assert_allclose(logdet, exact, rtol=100 * np.finfo(a.dtype).eps, atol=1e-13)


@case(each=DTYPES)
def dtypes(on: Configuration, dtype: DTypeLike) -> None:
    check_everything(on, positive(36, dtype), columns=20)


@case(rows=[(1, "auto"), (3, 1), (29, 5), (160, "auto")])
def sizes(on: Configuration, n: int, block_size: int | str) -> None:
    with dl.options(block_size=block_size):
        check_everything(on, positive(n, "complex128"), columns=3)


@case()
def batch(on: Configuration) -> None:
    check_everything(on, positive(12, batch=(3, 2)), columns=2)


@case()
def badly_scaled_and_ill_conditioned(on: Configuration) -> None:
    a, b = positive(32, condition=1e13), random((32,))
    grading = np.geomspace(1e-60, 1e60, 32)
    cases = np.stack([a, 1e-290 * a, 1e290 * a, grading[:, None] * a * grading])
    sides = np.stack([b, 1e-290 * b, 1e280 * b, b])[..., None]
    factor, x = on.run(lambda a, b: (dl.cholesky(a), dl.solve(a, b, assume_a="pos")), cases, sides)
    assert_factors(cases, factor)
    assert_solves(cases, x, sides)


@case()
def inverse_of_a_smooth_kernel(on: Configuration) -> None:
    """Its inverse can be as near to the true one as LAPACK's, and yet leave a large residual."""
    t = random((60,))
    a = np.exp(-2 * (t[:, None] - t) ** 2) + 1e-11 * np.eye(60)

    def inverses(a: jax.Array) -> Any:
        return dl.inv(a, assume_a="pos"), dl.factorize(a, assume_a="pos").inv()

    for x in on.run(inverses, a):
        assert_small(a @ x - np.eye(60), norm(a) * norm(x), a.dtype, 1 / 60)


@case()
def known_factor(on: Configuration) -> None:
    with dl.options(block_size=16):
        factor, x = on.run(
            lambda a, b: (dl.cholesky(a), dl.solve(a, b, assume_a="pos")), minij(64), np.ones(64)
        )
    assert_close(factor, np.tri(64), 1e-14)
    assert_close(x, np.eye(64)[0], 1e-12)


@case()
def triangles_that_are_read(on: Configuration) -> None:
    a, skew = positive(20, "complex128"), random((20, 20), "complex128")
    lower, upper = (
        np.where(m, a, np.nan) for m in (np.tri(20, dtype=bool), ~np.tri(20, k=-1, dtype=bool))
    )

    def factors(lower: jax.Array, upper: jax.Array, unsymmetric: jax.Array) -> Any:
        return (
            dl.cholesky(lower, symmetrize_input=False, upper=True).conj().T,
            dl.cho_factor(lower, lower=True)[0],
            dl.cho_factor(upper)[0].conj().T,
            dl.cholesky(unsymmetric),
        )

    for factor in on.run(factors, lower, upper, a + (skew - adjoint(skew)) / 10):
        assert_factors(a, factor)


@case(each=[(20,), (20, 12)])
def cho_solve(on: Configuration, shape: Shape) -> None:
    a, b = positive(20, "complex128"), random(shape, "complex128")
    factor, unread = np.linalg.cholesky(a), np.triu(np.full((20, 20), np.nan), 1)

    def solve(lower: jax.Array, upper: jax.Array, b: jax.Array) -> Any:
        return dl.cho_solve((lower, True), b), dl.cho_solve((upper, False), b)

    for x in on.run(solve, factor + unread, adjoint(factor) + unread.T, b):
        assert_solves(a, x, b)


@case(each=[(20,), (20, 12)])
def solve_triangular(on: Configuration, shape: Shape) -> None:
    a, b = random((20, 20), "complex128") + 6 * np.eye(20), random(shape, "complex128")
    cases = [(t, lower, lower and t == "N") for t, lower in itertools.product("NTC", (False, True))]
    solutions = on.run(lambda a, b: [dl.solve_triangular(a, b, *x) for x in cases], a, b)
    for (trans, lower, unit), x in zip(cases, solutions, strict=True):
        t = np.tril(a) if lower else np.triu(a)
        if unit:
            np.fill_diagonal(t, 1)
        assert_solves({"N": t, "T": t.T, "C": adjoint(t)}[trans], x, b)


@case()
def gaussian_logpdf(on: Configuration) -> None:
    cov, x, mean = positive(24), random((5, 24)), random((24,))
    complex_cov, z = positive(24, "complex128"), random((24,), "complex128")
    real, circular = on.run(
        lambda *v: (dl.gaussian_logpdf(*v[:3]), dl.gaussian_logpdf(v[3], 0, v[4])),
        *(x, mean, cov, z, complex_cov),
    )
    assert_close(real, scipy.stats.multivariate_normal(mean, cov).logpdf(x))
    # A circular complex normal vector is a real one of twice the length.
    doubled = np.block(
        [[complex_cov.real, -complex_cov.imag], [complex_cov.imag, complex_cov.real]]
    )
    assert_close(
        circular, scipy.stats.multivariate_normal(cov=doubled / 2).logpdf([*z.real, *z.imag])
    )


def spoil(a: np.ndarray, *changes: Any) -> Any:
    a = a.copy()
    for i, j, value in changes:
        a[i, j] = value
    return a


@case()
def failure_gives_nan_and_info(on: Configuration) -> None:
    good = positive(24)
    cases = {
        0: good,
        1: -good,
        10: spoil(good, (9, 9, -1), (20, 20, -1)),
        24: spoil(good, (23, 23, 0)),
        6: spoil(good, (5, 5, np.inf)),
        13: spoil(good, (12, 12, np.nan)),
        18: spoil(good, (2, 17, np.nan)),
        20: spoil(good, (19, 3, np.inf)),
    }

    def attempt(a: jax.Array, b: jax.Array) -> Any:
        # One at a time, so that all ranks share each matrix.
        return jax.lax.map(
            lambda a: (
                dl.cholesky(a, with_info=True),
                dl.solve(a, b, assume_a="pos", with_info=True),
                dl.slogdet(a, assume_a="pos"),
                dl.inv(a, assume_a="pos"),
                dl.gaussian_logpdf(b, 0, a),
            ),
            a,
        )

    (factor, info), (x, solve_info), *rest = on.run(
        attempt, np.stack(list(cases.values())), good[0]
    )
    assert info.tolist() == solve_info.tolist() == list(cases)
    assert [scipy.linalg.lapack.dpotrf(cases[k])[1] for k in (1, 10, 24)] == [1, 10, 24]
    for result in jax.tree.leaves([factor, x, rest]):
        assert np.isfinite(result[0]).all() and np.isnan(result[1:]).all()


@case()
def barely_indefinite_in_float32(on: Configuration) -> None:
    x = np.linspace(0, 1, 256)
    kernel = np.exp(-((x[:, None] - x) ** 2) / 0.08)
    a = np.stack([kernel + jitter * np.eye(256) for jitter in (0, 1e-4, 1e-6)]).astype("float32")
    with dl.options(block_size=64):
        factor, info = on.run(lambda a: dl.cholesky(a, with_info=True), a)
    assert info[0] > 0 and info[1] == 0
    for matrix, result, failed in zip(a, factor, info, strict=True):
        if failed:
            assert np.isnan(result).all()
        else:
            assert_factors(matrix, result)
