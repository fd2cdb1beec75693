"""A refined solution is right in every part, however small that is beside the others."""

import numpy as np
import pytest
import scipy.linalg

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._algorithms import forecast
from jax_plugins.distlinalg._conformance.matrices import adjoint, positive, random

pytestmark = [pytest.mark.composite, pytest.mark.distributed]


@pytest.fixture
def refined_only(on, monkeypatch, no_direct_solve):
    """Tries refinement at any order."""
    monkeypatch.setattr(_plan.methods, "split_terms", lambda _, positive: 1 if positive else 3)
    return on


def systems(n, dtype, assume_a):
    """(A, b) by name: those that refinement must solve, and those that it may leave."""
    limits, wide = np.finfo(dtype), np.result_type(dtype, "float64")
    eps, i, half = float(limits.eps), np.arange(n), n // 2
    t = np.sort(np.random.default_rng(0).random(n))
    distance, noise, e1 = abs(t[:, None] - t), random((n,), wide), i == 0
    kernel = np.exp(-3 * distance) + 0.1 * max(1, n / 100) * np.eye(n)
    dense = positive(n, wide)

    def blocks(a, count):
        return a * (i[:, None] * count // n == i * count // n)

    def tridiagonal(decay):
        """Its inverse falls by this factor from one corner to the other."""
        ratio = decay ** (1 / n)
        return (ratio + 1 / ratio) * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)

    beside = scipy.linalg.block_diag(np.eye(half), kernel[half:, half:])
    graded, band = np.geomspace(1e-6, 1e3, n), kernel * (abs(i[:, None] - i) < 4) + 6 * np.eye(n)
    large, small = float(limits.max) ** 0.6, float(limits.tiny) ** 0.6
    easy = {
        "a small part": (beside, noise * np.where(i < half, 1, eps**0.75)),
        "a part below rounding": (beside, noise * np.where(i < half, 1, eps**2)),
        "a zero part": (beside, noise * (i >= half)),
        "three parts": (blocks(dense, 3), noise * eps ** (i * 3 // n)),
        "parts at both ends of the range": (beside, noise * np.where(i < half, large, small)),
        "graded": (graded[:, None] * dense * graded, noise),
        "banded": (band, noise),
        "kernel": (kernel, np.sin(6 * t)),
        "dense, unit side": (dense, e1),
        "dense, unit solution": (dense, dense[:, 0]),
        "decay": (tridiagonal(eps), e1),
    }
    hard = {
        "long decay": (tridiagonal(eps**3), e1),
        "decay past the range": (tridiagonal(small) + 1e3 * np.eye(n), e1),
        "decay from a large side": (tridiagonal(small) + 1e3 * np.eye(n), large * e1),
        "weak coupling": (blocks(dense, 2) + small * dense, large * noise * (i < half)),
        "banded, graded side": (band, noise * np.geomspace(1, eps**2, n)),
        "banded, unit solution": (band, band[:, half]),
        "short kernel, unit side": (np.exp(-((30 * distance) ** 2)) + np.eye(n), e1),
        "many parts": (blocks(dense, 8), noise * eps ** (i * 8 // n / 2)),
    }
    if assume_a == "gen":
        triangle = np.eye(n) + np.triu(random((n, n), wide), 1) / n**0.5
        hard["triangular"] = triangle, noise * np.geomspace(1, eps**2, n)
        for kind in (easy, hard):  # Neither Hermitian, nor in the order of its pivots.
            rows = np.roll(i, 5)
            kind |= {k: ((a * (1 + 0.5 * t))[rows], b[rows]) for k, (a, b) in kind.items()}
    return easy, hard


def backward_errors(a, x, b):
    """Oettli and Prager's for each column, in eps, computed in extended precision."""
    eps, (a, x, b) = np.finfo(x.dtype).eps, (y.astype(np.clongdouble) for y in (a, x, b))
    sizes = abs(a) @ abs(x) + abs(b)
    return (abs(b - a @ x) / np.where(sizes > 0, sizes, 1)).max(-2) / eps


def forward_errors(a, x, b):
    """Those of x and of SciPy's solution, for a stack of positive-definite matrices."""
    direct = scipy.linalg.solve(a, b, assume_a="pos")
    exact = direct.astype(np.clongdouble)
    for _ in range(3):
        exact += np.linalg.solve(a, (b - a @ exact).astype(complex))
    return (np.linalg.norm(y - exact, axis=1) for y in (x, direct))


@pytest.mark.parametrize(
    ("dtype", "assume_a", "columns"),
    [
        ("float64", "pos", 1),
        ("float32", "pos", 5),
        ("complex128", "gen", 1),
        *(
            pytest.param(*row, marks=pytest.mark.extra)
            for row in [("float64", "gen", 5), ("float32", "gen", 1), ("complex64", "pos", 1)]
        ),
    ],
)
def test_every_part_of_an_accepted_solution_is_right(refined_only, dtype, assume_a, columns):
    # Only tiles of some size go through a GPU's tensor cores as those of a large matrix do.
    n, block = (1000, 128) if refined_only.on_gpu else (203, 32)
    easy, hard = systems(n, dtype, assume_a)
    names, pairs = zip(*(easy | hard).items(), strict=True)
    a, b = (np.stack(x).astype(dtype) for x in zip(*pairs, strict=True))
    b = b[..., None] * np.array([1, -3, 0, 1e-3, 7][:columns], dtype)
    with dl.options(block_size=block):
        x = refined_only.each(lambda a, b: dl.solve(a, b, assume_a=assume_a), a, b)
    accepted = {name: k for k, name in enumerate(names) if not np.isnan(x[k]).all()}
    errors = {name: backward_errors(a[k], x[k], b[k]).max() for name, k in accepted.items()}
    print({k: round(float(errors.get(k, -1)), 1) for k in names})
    assert all(error < 10 for error in errors.values()), errors
    assert not easy.keys() - accepted.keys()


def nearly_singular(n, dtype):
    """Semidefinite matrices, whose pivots are sound until shortly before they vanish."""
    samples, t = random((n, 3 * n // 4), dtype), random((n, 8))
    weights = abs(random((n, n)))
    weights += weights.T
    parts = weights * (np.arange(n)[:, None] % 2 == np.arange(n) % 2)
    t[-5:] = t[:5]
    features = samples * np.geomspace(3, 1, n)[np.arange(n) * 17 % n, None]
    return {
        "Gram matrix": samples @ samples.conj().T / n,
        "Gram matrix of unlike features": features @ features.conj().T / n / 9,
        "Laplacian": (np.diag(weights.sum(1)) - weights) / n,
        "Laplacian of two parts": (np.diag(parts.sum(1)) - parts) / n,
        "repeated points": np.exp(-np.linalg.norm(t[:, None] - t, axis=-1)),
    }


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.extra)])
def test_a_sudden_breakdown_is_mended_by_a_shift_that_hides_nothing(refined_only, dtype):
    n, block = (1000, 128) if refined_only.on_gpu else (203, 32)
    singular = np.stack(list(nearly_singular(n, dtype).values()))
    singular = (singular + adjoint(singular)) / 2
    # With this seed, a probe would lie in the range. Nor does a side of zeros show anything.
    samples = np.random.default_rng(0).standard_normal((3 * n // 4, n))
    unseen = [samples.T @ samples * (0.5 / n) - 1e-9 * np.eye(n)]
    a = np.concatenate([singular + ridge * np.eye(n) for ridge in (1e-10, -1e-10)] + [unseen])
    b, count = random((len(a), n, 1), dtype), len(singular)
    b[-1] = 0
    with dl.options(block_size=block):
        x = refined_only.each(lambda a, b: dl.solve(a, b, assume_a="pos"), a, b)
    assert np.isnan(x[count:]).all()

    a, b, x = a[:count], b[:count], x[:count]
    assert (backward_errors(a, x, b) < 10).all(), backward_errors(a, x, b)
    ours, theirs = forward_errors(a, x, b)
    assert (ours <= 2 * theirs).all(), ours / theirs


@pytest.mark.extra
def test_a_nearly_square_gram_matrix_gets_no_second_try(refined_only):
    n = 1024
    samples = [random((n, n - missing), "float64") for missing in (24, 128)]
    a = np.stack([x @ x.T / n + 1e-10 * np.eye(n) for x in samples])
    with dl.options(block_size=128):
        x = refined_only.each(lambda a, b: dl.solve(a, b, assume_a="pos"), a, random((2, n)))
    assert np.isfinite(x).all(1).tolist() == [False, True]


def test_a_side_in_the_range_of_a_nearly_singular_matrix(refined_only):
    """Where the factorization survives by luck, the iterates overshoot, and steps are long."""
    n, block = (1000, 128) if refined_only.on_gpu else (400, 64)
    draws = np.random.default_rng(1).standard_normal((48, n, 3))
    null = np.linalg.qr(draws[..., :2])[0]
    null[::2, :, 1] = 0
    projectors = np.eye(n) - null @ adjoint(null)
    a, b = projectors + 1e-12 * np.eye(n), projectors @ draws[..., 2:]
    with dl.options(block_size=block):
        x = refined_only.each(lambda a, b: dl.solve(a, b, assume_a="pos"), a, b)
    errors = backward_errors(a, x, b)
    assert np.isfinite(errors).mean() > 0.9 and np.nanmax(errors) < 3.5, errors.ravel()
    ours, theirs = forward_errors(a, x, b)
    assert np.nanmax(ours) < np.median(theirs) / 4


@pytest.mark.parametrize(
    ("dtype", "assume_a"), [("complex128", "pos"), ("float64", "gen")], ids=["pos", "gen"]
)
def test_a_kernel_is_given_up_by_its_densest_part(refined_only, monkeypatch, dtype, assume_a):
    """Refinement would solve each of them, and the first rows show nothing of the floor."""
    n, identity = 1032, np.eye(1032)
    monkeypatch.setattr(forecast, "_FLOOR", 1e-3 / np.finfo("float32").eps)
    points = np.random.default_rng(0).standard_normal((n, 2))
    r = np.linalg.norm(points[:, None] - points, axis=-1) * 6
    kernel, scales = (1 + r) * np.exp(-r), np.geomspace(1e-3, 1e3, n) * np.sign(random((n,), dtype))
    matrices = [kernel + 2e-3 * identity, kernel + 2e-2 * identity]
    assert np.linalg.eigvalsh(matrices[0][:64, :64])[0] > 5e-3
    if assume_a == "gen":  # One is not Hermitian, and the other is indefinite.
        matrices += [matrices[0] + np.triu(kernel) - np.tril(kernel), 1 - 0.75 * identity]
    a, b = scales[:, None] * np.stack(matrices) * scales.conj(), scales * random((n,), dtype)
    a = (a + adjoint(a)) / 2 if assume_a == "pos" else a
    with dl.options(block_size=128):
        x = refined_only.each(
            lambda a, b: dl.solve(a, b, assume_a=assume_a), a, np.stack([b] * len(a))
        )
    assert np.isfinite(x).all(1).tolist() == [False] + [True] * (len(a) - 1)
