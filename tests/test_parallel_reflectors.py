"""Matrices whose Householder vectors are nearly parallel, so that blocks of them round alike."""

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


def test_eigh_of_equal_correlations_is_as_accurate_as_lapacks():
    shared = np.ones((N, N)), (GROUPS[:, None] == GROUPS) + 0.5
    matrices = [(x + 0.01 * np.eye(N)).astype("float32") for x in shared]
    for a, found in zip(matrices, ours(dl.eigh, matrices, (1, 1)), strict=True):
        errors = [
            np.linalg.norm(a.astype(float) @ v - v * w.astype(float))
            for w, v in (found, scipy.linalg.eigh(a, driver="evd"))
        ]
        assert errors[0] <= 2.5 * errors[1]
