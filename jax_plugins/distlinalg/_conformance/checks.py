"""Judges results on the host, by backward error."""

import functools
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from .matrices import adjoint, diagonal_matrix


def norm(a: np.ndarray) -> Any:
    a = np.asarray(a)
    return np.linalg.norm(a.astype(np.result_type(a, "float64")), 1, axis=(-2, -1))


def assert_small(residual: np.ndarray, scale: Any, dtype: DTypeLike, limit: float = 30) -> None:
    """LAPACK's test: |residual| / (n scale eps) is below 30, for each matrix of a batch."""
    ratio = norm(residual) / (max(residual.shape[-2:]) * scale * np.finfo(dtype).eps)
    assert np.all(ratio < limit), ratio


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-9) -> None:
    """Leaf by leaf, relative to the largest entry."""
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(x) == np.shape(y)
        size = np.abs(y).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * size, equal_nan=False)


def assert_solves(a: np.ndarray, x: np.ndarray, b: np.ndarray) -> None:
    assert x.dtype == b.dtype
    x, b = (x[:, None], b[:, None]) if x.ndim == 1 else (x, b)
    assert_small(a.astype("complex128") @ x - b, norm(a) * norm(x), x.dtype)


def assert_factors(a: np.ndarray, lower: np.ndarray) -> None:
    assert lower.dtype == a.dtype and lower.shape == a.shape
    assert not np.triu(lower, 1).any()
    assert (np.diagonal(lower, 0, -2, -1).real > 0).all()
    assert_small(lower.astype("complex128") @ adjoint(lower) - a, norm(a), a.dtype)


def assert_product(a: np.ndarray, *factors: np.ndarray) -> None:
    """a is the product of the factors, to LAPACK's standard."""
    product = functools.reduce(np.matmul, [x.astype("complex128") for x in factors])
    assert_small(product - a, norm(a) + np.finfo(a.dtype).tiny / np.finfo(a.dtype).eps, a.dtype)


def assert_orthonormal(q: np.ndarray) -> None:
    """Its columns, or its rows if there are fewer of them."""
    q = q if q.shape[-2] >= q.shape[-1] else adjoint(q)
    gram = adjoint(q).astype("complex128") @ q
    assert_small(gram - np.eye(q.shape[-1]), q.shape[-2] / q.shape[-1], q.dtype)


def assert_lu(a: np.ndarray, lu: np.ndarray, pivots: np.ndarray, growth: float = 10) -> None:
    """`growth` bounds L. A tournament's pivots are not always the largest."""
    (m, n), k = a.shape, min(a.shape)
    assert lu.dtype == a.dtype and pivots.dtype == np.int32 and pivots.shape == (k,)
    permuted = a.copy()
    for i, j in enumerate(pivots):
        assert i <= j < m
        permuted[[i, j]] = permuted[[j, i]]
    lower = np.tril(lu, -1)[:, :k] + np.eye(m, k)
    assert abs(lower).max() < growth
    assert_product(permuted, lower, np.triu(lu)[:k, :n])


def assert_qr(a: np.ndarray, q: np.ndarray, r: np.ndarray) -> None:
    assert q.dtype == r.dtype == a.dtype and not np.tril(r, -1).any()
    assert_orthonormal(q)
    assert_product(a, q, r)


def assert_values(actual: Any, expected: Any, a: np.ndarray) -> None:
    assert actual.dtype == a.real.dtype
    assert_small((actual - expected)[..., None, :], norm(a) + np.finfo(a.dtype).tiny, a.dtype, 3)


def assert_svd(a: np.ndarray, u: np.ndarray, s: np.ndarray, vh: np.ndarray) -> None:
    k = min(a.shape[-2:])
    assert (s >= 0).all() and (np.diff(s) <= 0).all()
    assert_values(s, np.linalg.svdvals(a.astype("complex128")), a)
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_product(a, u[..., :k], diagonal_matrix(s), vh[..., :k, :])


def assert_hessenberg(a: np.ndarray, h: np.ndarray, q: np.ndarray) -> None:
    assert h.dtype == q.dtype and not np.tril(h, -2).any()
    assert_orthonormal(q)
    size = abs(a).max() or 1
    assert_product((a / size).astype(h.dtype), q, h / size, adjoint(q))


def assert_schur(a: np.ndarray, t: np.ndarray, z: np.ndarray) -> None:
    """A real form's blocks have equal entries on the diagonal, and opposite signs beside it."""
    assert_hessenberg(a, t, z)
    i = np.flatnonzero(t.diagonal(-1))
    assert t.dtype.kind == "f" or not len(i)
    assert (np.diff(i) > 1).all() and (t[i, i] == t[i + 1, i + 1]).all()
    assert (np.sign(t[i, i + 1]) == -np.sign(t[i + 1, i])).all()


def eigen_residual(a: np.ndarray, w: np.ndarray, v: np.ndarray) -> Any:
    """|A V - V w| / (|A| |V|)"""
    size, v = abs(a).max() or 1, v.astype(complex)
    return norm(a / size @ v - v * (w / size)) / ((norm(a / size) or 1) * norm(v))
