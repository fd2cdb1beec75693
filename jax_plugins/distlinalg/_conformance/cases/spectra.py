"""Eigenproblems, the SVD, the polar decomposition and matrix functions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from ... import _api as dl
from ..checks import (
    assert_close,
    assert_orthonormal,
    assert_product,
    assert_small,
    assert_svd,
    assert_values,
    norm,
)
from ..configuration import Configuration
from ..matrices import adjoint, diagonal_matrix, hard_matrices, hermitian, positive, random, unitary
from ..registry import case


def with_bad_entries(stack: np.ndarray) -> Any:
    bad = np.stack([stack[0]] * 2)
    bad[0, -1, 0], bad[1, 0, -1] = np.nan, np.inf
    return np.concatenate([stack, bad])


@case(each=["complex64"])
@case(each=["float32", "float64", "complex128"], composite=True)
def eigh_of_hard_matrices(on: Configuration, dtype: DTypeLike) -> None:
    a = hard_matrices(28, 28, dtype, symmetric=True)
    (w, v), info = on.each(lambda a: dl.eigh(a, with_info=True), with_bad_entries(a))
    assert info.tolist() == [0] * len(a) + [1, 1]
    assert np.isnan(w[-2:]).all() and np.isnan(v[-2:]).all()
    w, v = w[:-2], v[:-2]
    assert_values(w, np.linalg.eigvalsh(a.astype("complex128")), a)
    assert_orthonormal(v)
    assert_product(a, v, diagonal_matrix(w), adjoint(v))


@case(each=["float32", "complex128"], composite=True)
def subsets_that_end_inside_a_cluster(on: Configuration, dtype: str) -> None:
    a = (8 * np.eye(8) - 1).astype(dtype)
    subsets = [(7, 8), (1, 3)] if on.engine == "local" else [(7, 8)]
    for w, v in on.run(lambda a: [dl.eigh(a, subset_by_index=s) for s in subsets], a):
        assert_close(w, np.full(len(w), 8), 30 * float(np.finfo(dtype).eps))
        assert_orthonormal(v)
        assert_small(a @ v - v * w, norm(a), dtype)


@case(composite=True)
def eigvalsh_of_hard_matrices(on: Configuration) -> None:
    a = hard_matrices(28, 28, "float32", symmetric=True)
    assert_values(on.each(dl.eigvalsh, a), np.linalg.eigvalsh(a.astype("float64")), a)


@case(composite=True)
def eigh_of_one_number(on: Configuration) -> None:
    w, v = on.run(dl.eigh, np.array([[3.0]]))
    assert w.tolist() == [3] and abs(v).tolist() == [[1]]


@case(composite=True)
def eigvalsh_of_a_triangle(on: Configuration) -> None:
    a = 2 * np.eye(37) - np.eye(37, k=1) + np.tril(np.full((37, 37), np.nan), -1)
    with dl.options(block_size=20):
        w = on.run(
            lambda a: dl.eigvalsh(a, "U", symmetrize_input=False, subset_by_index=(2, 30)), a
        )
    assert_close(w, (2 - 2 * np.cos(np.arange(1, 38) * np.pi / 38))[2:30], 1e-14)


@case(rows=[("complex128", (3, 11)), ("float32", (0, 14))], composite=True)
def generalized(on: Configuration, dtype: DTypeLike, subset: tuple[int, int]) -> None:
    a, b = hermitian((14, 14), dtype), positive(14, dtype, condition=10)
    indefinite = b.copy()
    indefinite[5, 5] = -1

    def solve(b: jax.Array) -> Any:
        return dl.eigh(a, b=b, subset_by_index=subset, with_info=True)

    (w, v), info = on.each(solve, np.stack([b, indefinite]))
    assert info.tolist() == [0, 14 + 6] and np.isnan(w[1]).all() and np.isnan(v[1]).all()
    w, v, tolerance = w[0], v[0], 1000 * np.finfo(dtype).eps
    assert_close(w, scipy.linalg.eigvalsh(a, b)[slice(*subset)], tolerance)
    assert_close(adjoint(v) @ b @ v, np.eye(len(w)), tolerance)
    assert_small(a @ v - b @ v * w, norm(a) * norm(v), dtype)


@case(each=["complex64"])
@case(each=["float32", "float64", "complex128"], composite=True)
def svd_of_hard_matrices(on: Configuration, dtype: DTypeLike) -> None:
    a = hard_matrices(26, 26, dtype)
    results = on.each(dl.svd, with_bad_entries(a))
    assert all(np.isnan(x[-2:]).all() for x in results)
    assert_svd(a, *(x[:-2] for x in results))


@case(rows=[(7, 13, True), (35, 27, True), (120, 5, False)], composite=True)
def svd_shapes(on: Configuration, m: int, n: int, full: bool) -> None:
    a = hard_matrices(m, n, "complex128")
    u, s, vh = on.each(lambda a: dl.svd(a, full), a)
    assert [x.shape for x in (u, s, vh)] == [x.shape for x in np.linalg.svd(a, full)]
    assert_svd(a, u, s, vh)


@case(
    rows=[(30, 30, 4, "complex64"), (27, 45, 20, "float64"), (120, 5, 2, "float32")], composite=True
)
def truncated_svd(on: Configuration, m: int, n: int, k: int, dtype: str) -> None:
    a = hard_matrices(m, n, dtype)
    u, s, vh = on.each(lambda a: dl.svd(a, largest=k), a)
    assert (u.shape[1:], vh.shape[1:]) == ((m, k), (k, n))
    assert_values(s, np.linalg.svdvals(a.astype("complex128"))[:, :k], a)
    assert_orthonormal(u)
    assert_orthonormal(vh)
    residual = a.astype("complex128") @ adjoint(vh) - u * s[:, None]
    assert_small(residual, norm(a) + np.finfo(dtype).tiny, dtype)


@case(each=["float64", "complex64"], composite=True, distributed=True)
def several_bands_to_a_tile(on: Configuration, dtype: str) -> None:
    """Glued Wilkinson matrices, whose values come in tight clusters, as they are and made dense."""
    n = 273
    i, q = np.arange(n), unitary(n, n, dtype)
    glue = np.diag(np.where(i[1:] % 21, 1, np.finfo(dtype).eps ** 0.5), 1)
    glued = np.diag(abs(i % 21 - 10)) + glue + glue.T
    a = np.stack([glued, q @ glued @ adjoint(q)])
    a = ((a + adjoint(a)) / 2).astype(dtype)
    with dl.options(block_size=128):
        (w, v), triplets = on.each(lambda a: (dl.eigh(a), dl.svd(a[::-1])), a)
    assert_orthonormal(v)
    assert_product(a, v * w[:, None], adjoint(v))
    assert_svd(a[:, ::-1], *triplets)


@case(composite=True)
def svdvals_are_not_squared(on: Configuration) -> None:
    a = hard_matrices(12, 8, "float64")[1]
    assert_values(on.run(dl.svdvals, a), np.linalg.svdvals(a), a)


@case(rows=[(12, 12, "right", "float32"), (9, 14, "left", "complex128")], composite=True)
def polar_of_hard_matrices(on: Configuration, m: int, n: int, side: Any, dtype: DTypeLike) -> None:
    a = hard_matrices(m, n, dtype)
    u, p = on.each(lambda a: dl.polar(a, side), a)
    assert_orthonormal(u)
    assert_product(a, *((u, p) if side == "right" else (p, u)))
    np.testing.assert_array_equal(p, adjoint(p))
    assert (np.linalg.eigvalsh(p)[:, 0] >= -100 * np.finfo(dtype).eps * norm(a)).all()


@case(composite=True)
def ill_conditioned_polar(on: Configuration) -> None:
    h = np.eye(64) - 2 * np.ones((64, 64)) / 64
    with dl.options(block_size=32):
        u, _ = on.run(dl.polar, np.vstack([h, h]) * np.logspace(0, -6, 64))
    assert_close(u, np.vstack([h, h]) / np.sqrt(2), 1e-8)


@case(composite=True)
def matrix_functions(on: Configuration) -> None:
    a, g = positive(8), random((8, 8))
    evolved, root, failed = on.run(
        lambda a, g: (
            dl.funmh(g, lambda w: jnp.exp(1j * w)),
            *[dl.inverse_root(a, 4, ridge=r) for r in (0.5, -0.5)],
        ),
        a,
        g,
    )
    assert_close(evolved, scipy.linalg.expm(0.5j * (g + g.T)))
    assert_close(root, scipy.linalg.fractional_matrix_power(a + np.eye(8) / 2, -0.25))
    assert np.isnan(failed).all()
