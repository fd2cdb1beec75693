"""The tile kernels, at sizes that reach each branch of a GPU's own. CPUs run smaller ones."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.linalg

from jax_plugins.distlinalg._algorithms import orthonormal
from jax_plugins.distlinalg._api.arguments import DTYPES
from jax_plugins.distlinalg._conformance.matrices import adjoint, positive, random, unitary
from jax_plugins.distlinalg._kernels import Buffer, NativeKernels, schur
from jax_plugins.distlinalg._kernels.failures import first_bad
from jax_plugins.distlinalg._layout import Grid, Matrix
from jax_plugins.distlinalg._native import devices
from jax_plugins.distlinalg._providers import local


@pytest.fixture
def kernels():
    return NativeKernels(1, jax.default_backend() == "gpu", fused=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("n", "sides"),
    [(1, 5), (70, 2), (33, 7), (601, 1), (300, 7), (200, 70), (601, 131), (290, 4104)],
)
def test_substitution(kernels, dtype, n, sides):
    t = (random((n, n), dtype) / n + np.diag(1 + random((n,), dtype) / 5)).astype(dtype)
    b, forms = random((n, sides), dtype), list(np.ndindex(2, 2, 2))

    def solve(t, b, left, lower, flip):
        x, window = Buffer(b if left else b.T), Buffer(t).whole
        kinds = {"left": bool(left), "lower": bool(lower), "unit": bool(left and flip)}
        kernels.trsm(window.H if flip else window, x.whole, alpha=-2, **kinds)
        return x.array

    found = jax.jit(lambda t, b: [solve(t, b, *form) for form in forms])(t, b)
    for x, (left, lower, flip) in zip(map(np.asarray, found), forms, strict=True):
        m = np.tril(t) if lower else np.triu(t)
        m = np.where(np.eye(n) * left * flip, 1, adjoint(m) if flip else m)
        residual = (m @ x if left else (x @ m).T) + 2 * b
        assert abs(residual).max() < 16 * np.finfo(dtype).eps * abs(x).max(), (left, lower, flip)


def forward(kernels, t, b):
    def solve(t, b):
        x = Buffer(b)
        kernels.trsm(Buffer(t).whole, x.whole, lower=True)
        return x.array

    return np.asarray(jax.jit(solve)(t, b))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("n", [37, 137])
def test_substitution_with_pivots_of_any_size_and_phase(kernels, dtype, n):
    limits = np.finfo(dtype)
    t = np.tril(random((n, n), dtype), -1) / n + np.diag(np.exp(0.25j * np.pi * np.arange(n)))
    sizes = 2.0 ** np.linspace(limits.minexp + 40, limits.maxexp - 8, n).round()[:, None]
    unread, b = np.triu(np.full((n, n), np.nan), 1), random((n, 3), dtype)
    b[5, 2] = np.nan

    x = forward(kernels, (sizes * t + unread).astype(dtype), (sizes * b).astype(dtype))
    assert abs(t @ x[:, :2] - b[:, :2]).max() < 16 * limits.eps
    assert np.isnan(x[5:, 2]).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [37, 300])
def test_substitution_with_a_subnormal_pivot(kernels, dtype, n):
    if not devices.on_hopper("cuda"):
        pytest.skip("the libraries multiply by its reciprocal")
    t, x = np.tril(random((n, n), dtype), -1) / n + np.eye(n), random((n, 3), dtype)
    t[21] *= 2.0**-1026

    assert abs(forward(kernels, t, t @ x) - x).max() < 1e-12


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("m", "n"), [(5, 5), (1500, 77), (4096, 33), (8192, 40), (16001, 50), (33000, 70)]
)
def test_lu_of_a_panel(kernels, dtype, m, n):
    m = m if kernels.on_gpu else min(m, 2 * n)
    a = random((m, n), dtype)
    a[:, n // 2], a[m // 2], a[-1] = 0, a[1], -a[1]  # a zero pivot, and ties

    def factor(a):
        panel = Buffer(a.T)
        return kernels.getrf(panel.whole), panel.array.T

    pivots, factors = map(np.asarray, jax.jit(factor)(a))
    for i, pivot in enumerate(pivots - 1):
        a[[i, pivot]] = a[[pivot, i]]
    lower, upper = np.tril(factors, -1) + np.eye(m, n), np.triu(factors[:n])
    assert abs(lower).max() <= (1.5 if np.iscomplexobj(a) else 1)
    assert abs(lower @ upper - a).max() < n * np.finfo(dtype).eps * abs(upper).max()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (2, 3)])
def test_blocks_of_a_hermitian_product_sum_to_the_whole(kernels, dtype, rows, cols):
    if not kernels.on_gpu:
        pytest.skip("the kernel is a GPU's")
    n = 1302
    a, x = random((n, n), dtype), random((n, 2), dtype)
    a, y, half_product = a + adjoint(a), np.zeros_like(x), jax.jit(kernels.half_product)
    for i in np.split(np.arange(n), rows):
        for j in np.split(np.arange(n), cols):
            across, down = half_product(a[np.ix_(i, j)], np.array([i[0], j[0]], np.int32), x)
            y[i] += np.asarray(across)
            y[j] += np.asarray(down)
    exact = a.astype("complex128") @ x
    assert abs(y - exact).max() < 8 * np.finfo(dtype).eps * abs(exact).max()


@pytest.mark.parametrize(("dtype", "n"), [("float64", 64), ("complex128", 37)])
def test_small_inverses(kernels, dtype, n):
    if not kernels.on_gpu:
        pytest.skip("the kernel is a GPU's")
    a = positive(n, dtype, condition=100)
    found = np.asarray(jax.jit(local.small_inverse)(np.stack([a, a - np.eye(n) * a[0, 0], 2 * a])))
    assert abs(found[::2] @ a - np.eye(n) / [[[1]], [[2]]]).max() < 1e-13
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("n", [1, 32, 33, 301, 3100])
def test_cholesky_of_one_triangle(kernels, dtype, lower, n):
    if n > 3000 and (dtype == "complex128" or not kernels.on_gpu):
        pytest.skip("only a GPU's real kernel takes this order in halves")

    @jax.jit
    def factor(a):
        tile = Buffer(a if lower else a.conj().T)
        info = kernels.potrf(tile.whole.H if lower else tile.whole)
        return info, tile.array if lower else tile.array.conj().T

    a, ones = positive(n, dtype, condition=10), np.triu(np.ones((n, n), dtype), 1)
    info, found = map(np.asarray, factor(np.tril(a) + ones))
    assert info == 0 and (np.triu(found, 1) == ones).all()
    assert abs(np.tril(found) - np.linalg.cholesky(a)).max() < 30 * np.finfo(dtype).eps
    for row in {0, n // 2, n - 1}:
        info, found = factor(a - 2 * a * np.diag(np.arange(n) >= row))
        assert first_bad(found.diagonal().real > 0, info) == row + 1
    # A NaN with all bits set is what a GPU's kernel takes for a patch that it must wait for.
    a[n // 2 :, 0] = np.frombuffer(b"\xff" * a.itemsize, dtype)[0]
    assert np.isnan(np.asarray(factor(a)[1])[n // 2 :, 0]).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns", [2, 3, 4])
def test_products_with_a_few_vectors(kernels, dtype, columns):
    a = random((1031, 1190), dtype) / 32
    x, y = (random((size, columns), dtype) for size in a.shape[::-1])

    def products(a, x, y):
        down, across = Buffer(y), Buffer(x * np.nan)
        kernels.gemm(-2, Buffer(a).whole, Buffer(x).whole, down.whole)
        kernels.gemm(1, Buffer(a).whole.H, Buffer(y).whole, across.whole, beta=0)
        return down.array, across.array

    found, a = jax.jit(products)(a, x, y), a.astype(complex)
    for ours, exact in zip(found, (y - 2 * a @ x, adjoint(a) @ y), strict=True):
        assert abs(np.asarray(ours) - exact).max() < 16 * np.finfo(dtype).eps * abs(exact).max()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_split_product_with_a_traced_beta(kernels, dtype):
    a, b, c = random((3, 200, 200), dtype)

    def update(terms, beta):
        target, split = Buffer(c), dataclasses.replace(kernels, terms=terms)
        split.gemm(1, Buffer(a / 1e4).whole, Buffer(b).whole, target.whole, beta=beta)
        return target.array

    found = np.asarray(jax.jit(update)(np.int32(1), np.float32(-0.3)))
    assert abs(found - (a / 1e4 @ b - 0.3 * c)).max() < 1e-5


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_polishing_keeps_zeros_and_small_entries(kernels, dtype):
    eps, n = np.finfo(dtype).eps, 45
    q = scipy.linalg.block_diag(
        unitary(30, 20, dtype), [[1, -1e-25], [1e-25, 1]], unitary(40, n - 22, dtype)
    )
    q = (q * (1 + 1000 * eps * random(q.shape))).astype(dtype)

    def polish(q):
        tiles = Matrix.whole(q, Grid((), 1, 1)).cyclic(8)
        return orthonormal.polished(tiles, kernels).replicated().local

    found = np.asarray(jax.jit(polish)(q)).astype(complex)
    assert abs(adjoint(found) @ found - np.eye(n)).max() < 4 * eps
    assert ((found == 0) == (q == 0)).all()
    np.testing.assert_allclose(found[30:32, 20:22], q[30:32, 20:22], rtol=4000 * eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 16), (16, 31), (151, 77)])
@pytest.mark.parametrize("discrete", [False, True])
def test_sylvester_equations(kernels, dtype, m, n, discrete):
    def triangles(k):
        shifted = random((3, k, k), dtype) / (2 * k**0.5) + 3 * np.eye(k, dtype=dtype)
        return np.stack([scipy.linalg.schur(x)[0] for x in shifted])

    a, b, c = triangles(m), triangles(n), random((3, m, n), dtype)
    rows, cols = (
        np.tile(np.array([label, 0], c.real.dtype), (3, k, 1)) for label, k in [(1, m), (0, n)]
    )
    cols[1] = 1  # This member's entries are all left out.
    x = np.asarray(schur.sylvester(kernels, c, a, b, rows, cols, discrete=discrete))
    residual = (a @ x @ b - x if discrete else a @ x + x @ b) - c
    assert abs(residual[::2]).max() < 16 * np.finfo(dtype).eps * abs(c).max() and not x[1].any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [9, 67, 112, 200])
def test_a_sweep_of_bulges_is_a_step_of_qr(kernels, dtype, n):
    """In two calls. The last order does not fit a GPU's chip."""
    h, bulges = np.triu(random((n, n), dtype), -1) / n**0.5 + np.eye(n, k=-1, dtype=dtype), n // 4
    shifts = 4 * np.exp(1j * np.outer(np.arange(bulges) + 0.5, [np.pi, -np.pi]) / bulges)
    pairs, last = shifts.astype(np.result_type(dtype, "F")), np.zeros((bulges, 3), dtype)
    t, u, last = schur.chase(kernels, h, pairs, last, bulges, 0, n, 0, n, -1, n // 2)
    t, v, _ = schur.chase(kernels, t, pairs, last, bulges, 0, n, 0, n, n // 2, n + 2 * bulges)
    t, u, bound = np.asarray(t), np.asarray(u) @ np.asarray(v), n * np.finfo(dtype).eps
    assert not np.tril(t, -2).any() and abs(adjoint(u) @ u - np.eye(n)).max() < bound
    assert abs(u @ t @ adjoint(u) - h).max() < 2 * bound
    first = np.eye(n)[0]
    for shift in pairs.ravel():
        first = (h @ first - shift * first) / 4
    assert abs(abs(np.vdot(u[:, 0], first)) / np.linalg.norm(first) - 1) < bound
