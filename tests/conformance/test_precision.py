"""The faster methods of precision="auto", brought down to small orders."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._algorithms import forecast, low_precision, refinement, residuals, tsqr
from jax_plugins.distlinalg._api import least_squares
from jax_plugins.distlinalg._api.arguments import DTYPES
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import (
    assert_orthonormal,
    assert_product,
    assert_small,
    norm,
)
from jax_plugins.distlinalg._conformance.matrices import (
    adjoint,
    diagonal_matrix,
    positive,
    random,
    unitary,
)
from jax_plugins.distlinalg._routines import factored

pytestmark = [pytest.mark.composite, pytest.mark.distributed]
N = 99  # Three columns are few enough for refinement on 8 devices.


@pytest.fixture
def fast(on, monkeypatch):
    monkeypatch.setattr(_plan.methods, "REFINED_ORDERS", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(_plan.methods, "CHOLESKY_QR_ENTRIES", 1)
    if not on.on_gpu:  # A CPU would not refine in single precision.
        monkeypatch.setattr(_plan.methods, "split_terms", lambda *_, **__: 3)
    monkeypatch.setattr(_plan.methods, "_COLUMNS_TO_ORDER", 1)
    monkeypatch.setattr(_plan.methods, "fits", lambda *_: True)
    monkeypatch.setattr(_plan.methods, "_allowed", lambda *_, **__: True)
    return on


def spoil(monkeypatch, module, name):
    """Makes a routine of the direct method give NaN."""
    routine = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: jax.tree.map(lambda x: x * np.nan, routine(*a)))


def systems(dtype, assume_a):
    """Matrices that refinement can solve, then matrices that it must leave."""
    limits = np.finfo(dtype)
    mix = unitary(N, N, dtype) if assume_a == "gen" else np.eye(N)
    a, b, c = (
        mix @ positive(N, np.result_type(dtype, "float64"), condition=float(limits.eps) ** -power)
        for power in (0.15, 0.33, 0.8)
    )
    graded = np.geomspace(1e-6, 1e3, N)
    easy = [a, b, graded[:, None] * a * graded, np.eye(N)]
    return np.stack(
        [*easy, c, a * float(limits.max) / 1e4, a * float(limits.tiny / limits.eps) * 1e3]
    ), len(easy)


@pytest.mark.parametrize("assume_a", ["pos", "gen"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_refinement_keeps_the_backward_error(fast, dtype, assume_a):
    a = systems(dtype, assume_a)[0]
    size = abs(a).max((1, 2), keepdims=True)
    b = (np.sqrt(size) * random((len(a), N, 3), dtype) * [1, 1e-9, 0]).astype(dtype)
    a = a.astype(dtype)
    solve = functools.partial(dl.solve, assume_a=assume_a, with_info=True)
    assert "refinement first" in plans(solve, dl.shard(a[0], fast.mesh), b[0])
    x, info = fast.each(solve, a, b)
    assert not info.any() and not x[..., 2].any()
    for column in (slice(0, 1), slice(1, 2)):
        y, c = x[..., column] * np.sqrt(size), b[..., column] / np.sqrt(size)
        assert_small((a / size) @ y - c, norm(a / size) * norm(y), dtype, limit=0.1)


@pytest.mark.parametrize("assume_a", ["pos", "gen"])
def test_refinement_needs_no_help_where_it_should_work(fast, no_direct_solve, assume_a):
    a, easy = systems("float64", assume_a)
    x = fast.each(lambda a, b: dl.solve(a, b, assume_a=assume_a), a, random((len(a), N)))
    assert np.isfinite(x).all(1).tolist() == [True] * easy + [False] * (len(a) - easy)


@pytest.mark.parametrize("assume_a", ["pos", "gen"])
def test_refinement_hides_no_failure(fast, assume_a):
    a = np.stack([positive(N)] * 5)
    b = np.ones((5, N))
    a[0, 40, 3], a[1, 7, 7], b[2, 5] = np.nan, np.inf, np.inf
    # Single precision rounds these to a block that can be factored, which b does not touch.
    a[3:, :2], a[3:, :, :2], b[3:, :2] = 0, 0, 0
    x = 1 + 3 * 2.0**-26
    a[3, :2, :2] = [[1, x], [x, x * x - 1e-12]] if assume_a == "pos" else [[1, x], [0.75, 0.75 * x]]
    a[4, 0, 0] = 1
    assert np.isnan(fast.each(lambda a, b: dl.solve(a, b, assume_a=assume_a), a, b)).all()


@pytest.mark.parametrize("assume_a", ["pos", "gen"])
def test_refinement_gives_up_where_the_first_pivots_fall_steadily(
    fast, no_direct_solve, monkeypatch, assume_a
):
    """Not for a kernel or a low rank with a ridge, whose pivots fall further at first."""
    monkeypatch.setattr(forecast, "_PARTS", 8)
    for method in (low_precision.ByLU, low_precision.ByCholesky):
        monkeypatch.setattr(method, "most_fall", (1, 3))
    n = 512
    t, features = random((n,)), random((n, n // 8))
    pivots = np.exp(-np.outer([6, 2], np.arange(n) / n))
    shared = np.sqrt(1 - pivots)
    steady = shared[:, None] * shared[..., None] + diagonal_matrix(pivots)
    kernel = np.exp(-((t[:, None] - t) ** 2)) + 1e-2 * np.eye(n)
    a = np.stack([*steady, kernel, features @ features.T * (8 / n) + 0.1 * np.eye(n)])
    if assume_a == "gen":
        a = np.linalg.cholesky(a) @ scipy.linalg.hadamard(n)
    x = fast.each(lambda a, b: dl.solve(a, b, assume_a=assume_a), a, random((4, n)))
    assert np.isfinite(x).all(1).tolist() == [False, True, True, True]


def markov_systems(dtype):
    """Kernels on which a direct method's forward error is far below its bound, with solutions."""
    t = 1 + np.arange(N) / 10
    phase = np.exp(1j * t) if np.dtype(dtype).kind == "c" else np.ones(N)
    kernels = np.exp(-abs(t[:, None] - t) / 10), np.minimum.outer(t, t)
    a = np.stack([phase[:, None] * k * phase.conj() for k in kernels])
    a = ((a + adjoint(a)) / 2).astype(dtype)
    b = np.stack([np.column_stack([np.eye(N)[N // 2], random((N,)), t**0.5])] * 2).astype(dtype)
    x = np.zeros(b.shape, np.clongdouble)
    for _ in range(3):
        x += np.linalg.solve(a.astype(complex), (b - a @ x).astype(complex))
    return a, b, x


@pytest.mark.parametrize(
    ("dtype", "assume_a", "by_sums"),
    [("float64", "pos", False), ("complex128", "gen", True), ("float32", "pos", True)],
)
def test_refinement_keeps_the_forward_error(
    fast, no_direct_solve, monkeypatch, dtype, assume_a, by_sums
):
    """GPUs take a few columns' products as sums."""
    monkeypatch.setattr(residuals, "_by_sums", lambda *_: by_sums)
    a, b, x = markov_systems(dtype)
    ours = fast.each(lambda a, b: dl.solve(a, b, assume_a=assume_a), a, b)
    theirs = scipy.linalg.solve(a, b, assume_a=assume_a)
    ours, theirs = (np.linalg.norm(y - x, axis=1) for y in (ours, theirs))
    assert (ours <= theirs).all(), ours / theirs


def slopes(assume_a):
    """The gradient of a loss on the solution, and the solution's tangent."""

    def job(a, b):
        solve = lambda a, b: dl.solve(a, b, assume_a=assume_a)
        by_a, by_b = jax.grad(lambda *xs: (b[::-1] * solve(*xs)).sum().real, (0, 1))(a, b)
        return by_a, by_b, jax.jvp(solve, (a, b), (a.T, b[::-1]))[1]

    return job


def assert_slopes(a, b, found):
    x, y = np.linalg.solve(a, b), np.linalg.solve(a.T, b[::-1])
    exact = -np.outer(y, x), y, np.linalg.solve(a, b[::-1] - a.T @ x)
    for ours, right in zip(found, exact, strict=True):
        assert norm(np.atleast_2d(ours - right)) < 1e-14 * np.linalg.cond(a) * np.linalg.norm(right)


@pytest.mark.parametrize(("dtype", "assume_a"), [("float64", "pos"), ("complex128", "gen")])
def test_derivatives_refine_with_the_same_factor(fast, monkeypatch, dtype, assume_a):
    a, b = systems(dtype, assume_a)[0][0], random((N,), dtype)
    monkeypatch.setattr(factored.FactoredSolve, "_substitute", lambda _, __, b, ___: b * np.nan)
    assert_slopes(a, b, fast.run(slopes(assume_a), a, b))


@pytest.mark.parametrize("failing", ["first", "second"])
def test_derivatives_where_a_refinement_fails(fast, monkeypatch, failing):
    a, b = systems("float64", "gen")[0][4 if failing == "first" else 0], random((N,))
    monkeypatch.setattr(refinement, "resolve", lambda a, b, *_, **__: (b.local, np.False_))
    assert_slopes(a, b, fast.run(slopes("gen"), a, b))


def tall_matrices(dtype, m=400, n=12):
    """Matrices that CholeskyQR can factor, then matrices that it may have to leave."""
    limits, u, v = np.finfo(dtype), unitary(m, n, dtype), unitary(n, n, dtype)
    a, b, c = (u * np.geomspace(1, float(limits.eps) ** p, n) @ v for p in (0.1, 0.3, 0.6))
    easy = [a, b, c, a * np.geomspace(1e-6, 1e6, n)]
    kahan = u @ (np.eye(n) - np.triu(np.ones((n, n)), 1))  # its inverse grows as 2^n
    hard = [
        kahan,
        a[:, np.arange(n) // 2],
        0 * a,
        a * float(limits.max) / 1e4,
        a * float(limits.tiny) * 1e12,
    ]
    return np.stack(easy + hard).astype(dtype), len(easy)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tall_factorizations_keep_the_backward_error(fast, dtype):
    a, _ = tall_matrices(dtype)
    (q, r), (u, s, vh) = fast.each(lambda a: (dl.qr(a), dl.svd(a, full_matrices=False)), a)
    assert not np.tril(r, -1).any()
    for basis in (q, u, adjoint(vh)):
        assert_orthonormal(basis)
    assert_product(a, u * s[:, None], vh)
    size = abs(a).max(1, keepdims=True).astype("float64") + (a == 0).all(1, keepdims=True)
    errors = abs(q @ (r / size) - a / size).max((1, 2))  # column by column
    assert (errors < 100 * np.finfo(dtype).eps).all(), errors


def test_cholesky_qr_needs_no_help_where_it_should_work(fast, monkeypatch):
    spoil(monkeypatch, tsqr, "factor")
    a, easy = tall_matrices("float64")
    r = fast.each(lambda a: dl.qr(a, "r"), a)
    assert np.isfinite(r[:easy]).all() and np.isnan(r[easy]).all()


def test_cholesky_qr_of_overlapping_bumps_is_as_accurate_as_householder(fast):
    t = np.linspace(0, 1, 768)[:, None]
    a = np.stack([np.exp(-w * (t - np.linspace(0, 1, 24)) ** 2) for w in (180, 200, 250)])
    a = a.astype("float32")
    ours, theirs = (
        np.linalg.norm(q.astype(float) @ r - a, axis=(1, 2))
        for q, r in (fast.each(dl.qr, a), map(np.asarray, jax.numpy.linalg.qr(a)))
    )
    assert (ours <= 2 * theirs).all(), (ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_cholesky_qr_of_data_with_few_values_is_orthonormal(fast, dtype):
    draw = np.random.default_rng(0).integers
    a = np.stack([np.eye(4)[draw(0, 4, 200000)], draw(0, 2, (200000, 4)) - 0.5]).astype(dtype)
    q = fast.each(lambda a: dl.qr(a)[0], a).astype(complex)
    assert abs(adjoint(q) @ q - np.eye(4)).max() <= 4 * np.finfo(dtype).eps


@pytest.mark.parametrize(("dtype", "sides"), [("complex64", 1), ("float32", 24)])
def test_tall_least_squares_are_refined(fast, monkeypatch, dtype, sides):
    def rough_svd(a, svd=least_squares.any_svd, **options):
        u, s, vh = svd(a, **options)
        return u, s * (1 + 1e-4), vh

    monkeypatch.setattr(least_squares, "any_svd", rough_svd)
    monkeypatch.setattr(least_squares, "_UNREFINED_COLUMNS", 1)
    a, limits = random((768, 24), dtype), np.finfo(dtype)
    a, b = a * np.geomspace(1, 1e-3, 24) @ unitary(24, 24, dtype), random((768, sides), dtype, 1)
    # For the second, A x overflows, so it stays rough. The third has rank 12.
    a, b = np.stack([a, a, np.tile(a[:, :12], 2)]), np.stack([b, b * (limits.max / 16), b])
    a, b = (a * np.array([1, 1e3, 1])[:, None, None]).astype(dtype), b.astype(dtype)
    x = fast.each(lambda a, b: dl.lstsq(a, b, 1e-6)[0], a, b).astype(complex)
    residual, size = b - a @ x, np.linalg.norm(a, 2, axis=(1, 2))
    errors = np.linalg.norm(adjoint(a) @ residual, axis=(1, 2)) / size / limits.eps
    errors /= np.linalg.norm(residual, axis=(1, 2)) + size * np.linalg.norm(x, axis=(1, 2))
    assert (errors < [2, 1e-4 / limits.eps, 2]).all(), errors
    jax.eval_shape(jax.linear_transpose(lambda b: dl.lstsq(a, b)[0], b), b[:, :24])


def test_polar_of_a_tall_matrix_is_as_orthonormal_as_stock(fast):
    a = random((768, 24), "float32")
    ours, theirs = (
        np.linalg.norm(np.asarray(u, float).T @ np.asarray(u, float) - np.eye(24))
        for u, _ in (fast.run(dl.polar, a), jax.scipy.linalg.polar(a))
    )
    assert ours <= 2 * theirs
