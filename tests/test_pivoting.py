"""Tournament pivoting against LAPACK's partial pivoting, on matrices that are hard for either."""

import jax
import numpy as np
import pytest
import scipy.linalg
from support import cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._algorithms.pivoting import LARGEST_MULTIPLIER
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.differential.families import FAMILIES, Source
from jax_plugins.distlinalg._plan import blocks

N = 192


def wright():
    """From multiple shooting for a boundary value problem."""
    step = scipy.linalg.expm(0.3 * np.array([[-1 / 6, 1], [1, -1 / 6]]))
    return np.eye(N) - np.kron(np.eye(N // 2, k=-1), step) + np.eye(N, k=N - 2)


def foster():
    """From a Volterra equation, by the trapezoidal rule."""
    h = 40 / (N - 1)
    a = np.eye(N) * (1 - h / 2) - h * np.tri(N, k=-1)
    a[0, 0], a[1:, 0] = 1, -h / 2
    a[:, -1] -= 1 / 6
    return a


def matrices():
    source = Source(np.random.default_rng(0), "square", N, N, np.dtype(float))
    wilkinson = np.eye(N) - np.tri(N, k=-1)
    wilkinson[:, -1] = 1
    i = np.arange(1, N + 1)
    return {name: family(source) for name, family in FAMILIES.items()} | {
        "Wilkinson": wilkinson,
        "Wilkinson, shuffled": source.draw.permutation(wilkinson),
        "Wright": wright(),
        "Foster": foster(),
        "Hilbert": scipy.linalg.hilbert(N),
        "Hadamard": np.kron(scipy.linalg.hadamard(64), np.eye(3)),
        "sines": np.sin(np.pi * np.outer(i, i) / (N + 1)),
        "Chebyshev-Vandermonde": np.polynomial.chebyshev.chebvander(i / N, N - 1),
    }


def growth_and_error(a, lu, pivots):
    order = np.asarray(jax.lax.linalg.lu_pivots_to_permutation(pivots, N))
    residual = (np.tril(lu, -1) + np.eye(N)) @ np.triu(lu) - a[order]
    return np.array([abs(np.triu(lu)).max(), abs(residual).max() / np.finfo(float).eps])


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(("shape", "block"), [((8, 1), 6), ((2, 4), 16)])
def test_growth_and_backward_error(monkeypatch, shape, block):
    monkeypatch.setattr(blocks, "_INTERCHANGE_COST", 0 if shape[1] == 1 else 1)
    mesh, factor = cpu_mesh(shape), jax.jit(lambda a: dl.lu_factor(a))
    with dl.options(engine="xla", block_size=block):
        assert "tournament" in plans(dl.lu_factor, dl.shard(np.eye(N), mesh))
        for name, a in matrices().items():
            lu, pivots = jax.device_get(factor(dl.shard(a, mesh)))
            ours, theirs = (
                growth_and_error(a, *x) for x in ((lu, pivots), scipy.linalg.lu_factor(a))
            )
            assert abs(np.tril(lu, -1)).max() <= LARGEST_MULTIPLIER, name
            # An error below eps times the growth is luck.
            bounds = 4 * np.maximum(theirs, max(theirs[0], abs(a).max()))
            assert (ours <= bounds).all(), (name, ours, theirs)
