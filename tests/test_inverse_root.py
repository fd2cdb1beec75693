"""Inverse roots by partial fractions, which a Hopper GPU takes for single-precision matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._algorithms import inverse_root
from jax_plugins.distlinalg._conformance.matrices import adjoint, positive
from jax_plugins.distlinalg._native import devices
from jax_plugins.distlinalg._providers import local

EPS = np.finfo("float32").eps


@pytest.fixture
def hopper(monkeypatch):
    def small_inverse(a):
        inverse = jnp.linalg.inv(jnp.linalg.cholesky(a))
        return inverse.conj().mT @ inverse

    if not devices.on_hopper("cuda"):
        monkeypatch.setattr(devices, "on_hopper", lambda _: True)
        monkeypatch.setattr(local, "small_inverse", small_inverse)


def errors(found, a, p):
    w, v = np.linalg.eigh(a.astype("complex128"))
    exact = v * w[..., None, :] ** (-1 / p) @ adjoint(v)
    return np.linalg.norm(found - exact, axis=(-2, -1)) / np.linalg.norm(exact, axis=(-2, -1)) / EPS


@pytest.mark.parametrize("p", [1.25, 2, 3.7, 32])
@pytest.mark.parametrize("poles", [4, 11, 18])
def test_the_rational_function(p, poles):
    constant, weights, shifts = inverse_root.rational(1 / p, poles)
    x = np.geomspace(1 / inverse_root._condition(poles), 1, 2000)
    found = constant + (weights / (x[:, None] + shifts)).sum(1)
    assert min(constant, *weights, *shifts) > 0 and abs(found * x ** (1 / p) - 1).max() < 1.01 * EPS


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_right_to_single_precision_or_left_to_eigh(hopper, dtype):
    n, root = 130, jax.jit(lambda a: dl.inverse_root(a, 4))
    a = np.stack(
        [s * positive(n, dtype, condition=c) for c, s in ((1, 1), (1e3, 1e30), (1e6, 1e-25))]
    )
    with jax.enable_x64(False):
        assert (errors(root(a), a, 4) < 2).all()
        a[1], a[2] = np.diag(np.geomspace(1, 1e-20, n)), -a[2]
        found = np.asarray(root(a))
    assert (errors(found[:2], a[:2], 4) < 30).all() and np.isnan(found[2]).all()


def test_a_sharded_stack_with_a_ridge_for_each_and_its_gradient(hopper):
    if jax.default_backend() == "gpu":
        pytest.skip("it takes several CPU devices")
    a, ridges = np.stack([positive(128, "float32")] * 2), np.array([0.1, 3], "float32")
    x = dl.shard(a, cpu_mesh((2,)), jax.P(None, "x"))
    root = jax.vmap(lambda a, ridge: dl.inverse_root(a, 2, ridge=ridge))
    assert "partial fractions" in dl.explain(root, x, ridges)
    shifted = a.astype(float) + ridges[:, None, None] * np.eye(128)
    assert (errors(np.asarray(jax.jit(root)(x, ridges)), shifted, 2) < 2).all()
    slopes = jax.jit(jax.grad(lambda r, x: (root(x, r) ** 2).sum()))(ridges, x)
    np.testing.assert_allclose(slopes, -(np.linalg.eigvalsh(shifted) ** -2.0).sum(1), rtol=1e-4)
