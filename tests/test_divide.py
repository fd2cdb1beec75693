"""Divide and conquer on many condensed matrices: its rare faults need exact coincidences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from jax_plugins.distlinalg._algorithms import divide_and_conquer as divide
from jax_plugins.distlinalg._kernels import NativeKernels, eigensolver

N = 54


def native_kernels():
    return NativeKernels(1, on_gpu=jax.default_backend() == "gpu")


@pytest.fixture(params=["lax", "native"])
def eigh(request):
    def native(d, e):
        t = jnp.stack([d, jnp.pad(e, (0, 1))])
        return eigensolver.divide_and_conquer(native_kernels(), t, "eigen", 0, N)

    def in_lax(d, e):
        spectrum = divide.solve(d, e, 8)
        return spectrum.values, divide.vectors(spectrum, jnp.arange(N))

    return jax.jit(native if request.param == "native" else in_lax)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clustered_spectra(eigh, dtype):
    generator, eps = np.random.default_rng(0), float(np.finfo(dtype).eps)
    for _ in range(400):
        spread = 10 ** generator.uniform(np.log10(eps), 0)
        spectrum = generator.integers(-2, 3, N) + spread * generator.standard_normal(N)
        q = np.linalg.qr(generator.standard_normal((N, N)))[0]
        reduced = scipy.linalg.hessenberg((q * spectrum) @ q.T).astype(dtype)
        d, e = reduced.diagonal(), reduced.diagonal(-1)
        w, v = jax.device_get(eigh(d, e))
        assert abs(v.T @ v - np.eye(N)).max() < N * eps
        assert (
            abs((np.diag(d) + np.diag(e, 1) + np.diag(e, -1)) @ v - v * w).max()
            < N * eps * abs(w).max()
        )


def of_all_sizes(dtype):
    """Each merge has its own scale, so poles and weights meet at every ratio, zero included."""
    generator, limits = np.random.default_rng(0), np.finfo(dtype)
    for _ in range(400):
        digits = generator.choice([0, 1, 8, 20, -np.log10(limits.tiny)])
        signs = generator.choice([-1, 1, 1, generator.integers(2)], (2, N))
        sizes = 10 ** -generator.uniform(0, digits, (2, N)) * signs
        if generator.random() < 0.5:
            sizes = np.sort(abs(sizes))[:, :: generator.choice([-1, 1])]
        yield (sizes / abs(sizes).max()).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_entries_of_all_sizes(eigh, dtype):
    eps = float(np.finfo(dtype).eps)
    for d, e in of_all_sizes(dtype):
        w, v = jax.device_get(eigh(d, e[1:]))
        t = np.diag(d) + np.diag(e[1:], 1) + np.diag(e[1:], -1)
        assert abs(v.T @ v - np.eye(N)).max() < N * eps
        assert abs(t @ v - v * w).max() < N * eps * abs(w).max()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bidiagonal_matrices(dtype):
    @jax.jit
    def svd(t):
        kernels = native_kernels()
        sides = [eigensolver.divide_and_conquer(kernels, t, x, 0, N) for x in ("left", "right")]
        return *sides, eigensolver.bidiagonal_values(kernels, t)

    limits = np.finfo(dtype)
    bound = 2 * N * float(limits.eps)
    for t in of_all_sizes(dtype):
        t[1, -1] = 0
        (s, u), (same, v), values = jax.device_get(svd(t))
        b = np.diag(t[0]) + np.diag(t[1, :-1], 1)
        assert (s == same).all() and abs(u * s @ v.T - b).max() < bound * s[0]
        assert max(abs(x.T @ x - np.eye(N)).max() for x in (u, v)) < bound
        floor = float(limits.tiny) ** 0.4
        np.testing.assert_allclose(values, scipy.linalg.svdvals(b.astype(float)), bound, floor)
