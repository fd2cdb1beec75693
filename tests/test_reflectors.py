"""Matrices on which blocked reflectors and bulge chasing could round worse than LAPACK does."""

import jax
import numpy as np
import pytest
import scipy.linalg
from support import cpu_mesh

from jax_plugins import distlinalg as dl

N = 512
T = np.arange(1, N + 1) / N
GROUPS = np.arange(N) // 128


def ours(f, matrices, shape):
    with dl.options(engine="xla", block_size=128):
        run = jax.jit(f)
        return [jax.tree.map(np.asarray, run(dl.shard(a, cpu_mesh(shape)))) for a in matrices]


@pytest.mark.parametrize(("dtype", "shape"), [("float32", (1, 1)), ("complex64", (1, 2))])
def test_q_of_a_markov_kernel_is_as_orthogonal_as_lapacks(dtype, shape):
    kernels = [np.exp(-rate * abs(T[:, None] - T)).astype(dtype) for rate in (1, 10)]
    for a, (q, _) in zip(kernels, ours(dl.qr, kernels, shape), strict=True):
        errors = [
            np.linalg.norm(x.conj().T @ x.astype(complex) - np.eye(N))
            for x in (q, scipy.linalg.qr(a)[0])
        ]
        assert errors[0] <= 2 * errors[1]


def residual_ratios(matrices, shape):
    """Of `eigh`, to LAPACK's or to the rounding of the matrix."""
    for a, found in zip(matrices, ours(dl.eigh, matrices, shape), strict=True):
        mine, lapack = (
            np.linalg.norm(a.astype(complex) @ v - v * w.astype(float))
            for w, v in (found, scipy.linalg.eigh(a, driver="evd"))
        )
        yield mine / max(lapack, np.finfo(a.dtype).eps * np.linalg.norm(a))


def test_eigh_of_equal_correlations_is_as_accurate_as_lapacks():
    shared = np.ones((N, N)), (GROUPS[:, None] == GROUPS) + 0.5
    matrices = [(x + 0.01 * np.eye(N)).astype("float32") for x in shared]
    assert all(ratio <= 2.5 for ratio in residual_ratios(matrices, (1, 1)))


@pytest.mark.parametrize(("dtype", "shape"), [("float32", (1, 1)), ("complex128", (2, 2))])
def test_eigh_with_a_large_diagonal_is_as_accurate_as_lapacks(dtype, shape):
    n, draw = 500, np.random.default_rng(0)
    x, links = draw.standard_normal((n, 8 * n)), np.triu(draw.random((n, n)) < 0.05, 1)
    covariance, links = x @ x.T / (8 * n), links + 1.0 * links.T
    sizes = 0.1, 1e3 * np.finfo(dtype).tiny, 0
    matrices = [covariance, links - np.diag(links.sum(1)), *(np.eye(n) + s * links for s in sizes)]
    assert all(r <= 2 for r in residual_ratios([a.astype(dtype) for a in matrices], shape))


def test_a_diagonal_matrix_keeps_its_eigenvalues_exactly():
    diagonals = [np.linspace(low, 3.1, 64, dtype="float32") for low in (2.9, 0.7, 1e-9)]
    found = ours(dl.eigvalsh, list(map(np.diag, diagonals)), (1, 2))
    np.testing.assert_array_equal(found, diagonals)
