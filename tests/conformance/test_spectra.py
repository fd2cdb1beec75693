import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import (
    DTYPES,
    adjoint,
    assert_close,
    assert_orthonormal,
    assert_product,
    assert_small,
    diagonal_matrix,
    hard_matrices,
    hermitian,
    norm,
    positive,
    random,
)

from jax_plugins import distlinalg as dl

# One complex type takes the portable kernels through everything.
SOME_DTYPES = [
    pytest.param(t, marks=[] if t == "complex64" else pytest.mark.composite) for t in DTYPES
]


def with_bad_entries(stack):
    bad = np.stack([stack[0]] * 2)
    bad[0, -1, 0], bad[1, 0, -1] = np.nan, np.inf
    return np.concatenate([stack, bad])


def assert_values(actual, expected, a):
    assert actual.dtype == a.real.dtype
    assert_small((actual - expected)[..., None, :], norm(a) + np.finfo(a.dtype).tiny, a.dtype, 3)


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_eigh_of_hard_matrices(on, dtype):
    a = hard_matrices(28, 28, dtype, symmetric=True)
    (w, v), info = on.each(lambda a: dl.eigh(a, with_info=True), with_bad_entries(a))
    assert info.tolist() == [0] * len(a) + [1, 1]
    assert np.isnan(w[-2:]).all() and np.isnan(v[-2:]).all()
    w, v = w[:-2], v[:-2]
    assert_values(w, np.linalg.eigvalsh(a.astype("complex128")), a)
    assert_orthonormal(v)
    assert_product(a, v, diagonal_matrix(w), adjoint(v))


@pytest.mark.composite
def test_eigh_of_one_number(on):
    w, v = on.run(dl.eigh, np.array([[3.0]]))
    assert w.tolist() == [3] and abs(v).tolist() == [[1]]


@pytest.mark.composite
def test_eigvalsh_of_a_triangle(on):
    a = 2 * np.eye(37) - np.eye(37, k=1) + np.tril(np.full((37, 37), np.nan), -1)
    with dl.options(block_size=20):
        w = on.run(
            lambda a: dl.eigvalsh(a, "U", symmetrize_input=False, subset_by_index=(2, 30)), a
        )
    assert_close(w, (2 - 2 * np.cos(np.arange(1, 38) * np.pi / 38))[2:30], 1e-14)


@pytest.mark.composite
@pytest.mark.parametrize(("dtype", "subset"), [("complex128", (3, 11)), ("float32", (0, 14))])
def test_generalized(on, dtype, subset):
    a, b = hermitian((14, 14), dtype), positive(14, dtype, condition=10)
    indefinite = b.copy()
    indefinite[5, 5] = -1

    def solve(b):
        return dl.eigh(a, b=b, subset_by_index=subset, with_info=True)

    (w, v), info = on.each(solve, np.stack([b, indefinite]))
    assert info.tolist() == [0, 14 + 6] and np.isnan(w[1]).all() and np.isnan(v[1]).all()
    w, v, tolerance = w[0], v[0], 1000 * np.finfo(dtype).eps
    assert_close(w, scipy.linalg.eigvalsh(a, b)[slice(*subset)], tolerance)
    assert_close(adjoint(v) @ b @ v, np.eye(len(w)), tolerance)
    assert_small(a @ v - b @ v * w, norm(a) * norm(v), dtype)


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_svd_of_hard_matrices(on, dtype):
    a = hard_matrices(14, 14, dtype)
    results = on.each(dl.svd, with_bad_entries(a))
    assert all(np.isnan(x[-2:]).all() for x in results)
    assert_svd(a, *(x[:-2] for x in results))


def assert_svd(a, u, s, vh):
    k = min(a.shape[-2:])
    assert (s >= 0).all() and (np.diff(s) <= 0).all()
    assert_values(s, np.linalg.svdvals(a.astype("complex128")), a)
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_product(a, u[..., :k], diagonal_matrix(s), vh[..., :k, :])


@pytest.mark.composite
@pytest.mark.parametrize(("m", "n", "full"), [(7, 13, True), (120, 5, False)])
def test_svd_shapes(on, m, n, full):
    a = hard_matrices(m, n, "complex128")
    u, s, vh = on.each(lambda a: dl.svd(a, full), a)
    assert [x.shape for x in (u, s, vh)] == [x.shape for x in np.linalg.svd(a, full)]
    assert_svd(a, u, s, vh)


@pytest.mark.composite
def test_svdvals_are_not_squared(on):
    a = hard_matrices(12, 8, "float64")[1]
    assert_values(on.run(dl.svdvals, a), np.linalg.svdvals(a), a)


@pytest.mark.composite
@pytest.mark.parametrize(
    ("m", "n", "side", "dtype"), [(12, 12, "right", "float32"), (9, 14, "left", "complex128")]
)
def test_polar_of_hard_matrices(on, m, n, side, dtype):
    a = hard_matrices(m, n, dtype)
    u, p = on.each(lambda a: dl.polar(a, side), a)
    assert_orthonormal(u)
    assert_product(a, *((u, p) if side == "right" else (p, u)))
    np.testing.assert_array_equal(p, adjoint(p))
    assert (np.linalg.eigvalsh(p)[:, 0] >= -100 * np.finfo(dtype).eps * norm(a)).all()


@pytest.mark.composite
def test_ill_conditioned_polar(on):
    h = np.eye(64) - 2 * np.ones((64, 64)) / 64
    with dl.options(block_size=32):
        u, _ = on.run(dl.polar, np.vstack([h, h]) * np.logspace(0, -6, 64))
    assert_close(u, np.vstack([h, h]) / np.sqrt(2), 1e-8)


@pytest.mark.composite
def test_matrix_functions(on):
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
