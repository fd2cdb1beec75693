"""Derivatives are compared with those of jax.numpy.linalg on one CPU device."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from support import assert_close, assert_factors, assert_solves, hermitian, minij, positive, random

from jax_plugins import distlinalg as dl


def stock_logpdf(x, cov):
    energy = jnp.vdot(x, jnp.linalg.solve(cov, x)).real + jnp.linalg.slogdet(cov).logabsdet
    return -energy - len(x) * np.log(np.pi)


# Ours and JAX's, as functions of a complex matrix a and a complex n x k matrix b.
PAIRS = {
    "cholesky": (lambda a, b: dl.cholesky(a), lambda a, b: jnp.linalg.cholesky(a)),
    "cho_solve": (
        lambda a, b: dl.cho_solve(dl.cho_factor(a), b[:, 0]),
        lambda a, b: jsl.cho_solve(jsl.cho_factor(jnp.triu(a) + jnp.triu(a, 1).conj().T), b[:, 0]),
    ),
    "solve_triangular": (
        lambda a, b: dl.solve_triangular(a, b, "T", lower=True, unit_diagonal=True),
        lambda a, b: jsl.solve_triangular(a, b, "T", lower=True, unit_diagonal=True),
    ),
    "solve": (lambda a, b: dl.solve(a, b, assume_a="pos"), jnp.linalg.solve),
    "inv": (lambda a, b: dl.inv(a, assume_a="pos"), lambda a, b: jnp.linalg.inv(a)),
    "slogdet": (
        lambda a, b: dl.slogdet(a, assume_a="pos").logabsdet,
        lambda a, b: jnp.linalg.slogdet(a).logabsdet,
    ),
    "gaussian_logpdf": (
        lambda a, b: dl.gaussian_logpdf(b[:, 0], b[:, 1], a),
        lambda a, b: stock_logpdf(b[:, 0] - b[:, 1], a),
    ),
}


def on_cpu(f, *args):
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.jit(f)(*args)


def scalar(f):
    def loss(*args):
        y = f(*args)
        return jnp.sin((y * random(y.shape, "complex128")).real / 10).sum()

    return loss


def derivatives(f):
    """The gradient, and its change along a direction, which takes all the forward rules too."""
    return lambda a, b, da, db: jax.jvp(jax.grad(scalar(f), (0, 1)), (a, b), (da, db))


@pytest.mark.composite
@pytest.mark.parametrize("name", PAIRS)
def test_first_and_second_derivatives(on, name):
    ours, stock = PAIRS[name]
    a, da = positive(16, "complex128", condition=5), hermitian((16, 16), "complex128")
    b, db = random((2, 16, 12), "complex128")
    assert_close(on.run(derivatives(ours), a, b, da, db), on_cpu(derivatives(stock), a, b, da, db))


def test_vmap_over_either_argument(on):
    a, b = positive(16, batch=(3,)), random((3, 16))

    def solves(a, b):
        solve = lambda a, b: dl.solve(a, b, assume_a="pos")  # noqa: E731
        return jax.vmap(jax.vmap(solve, (None, 0)), (2, None))(jnp.moveaxis(a, 0, 2), b)

    assert_solves(a, on.run(solves, a, b).transpose(0, 2, 1), np.broadcast_to(b.T, (3, 16, 3)))


def test_scan_and_cond(on):
    a, b = positive(16), random((16,))

    def inverse_iteration(a, b):
        def step(x, shift):
            y = dl.solve(a - shift * jnp.eye(16), x, assume_a="pos")
            retry = lambda: dl.solve(a, x, assume_a="pos")  # noqa: E731
            return jax.lax.cond(jnp.isnan(y[0]), retry, lambda: y), jnp.isnan(y[0])

        return jax.lax.scan(step, b, jnp.array([-1.0, 5.0]))

    x, failed = on.run(inverse_iteration, a, b)
    assert failed.tolist() == [False, True]
    assert_close(x, np.linalg.solve(a, np.linalg.solve(a + np.eye(16), b)))


def test_shard_map_leaves_the_other_axes_to_the_engine(on):
    axis = "x" if on.mesh.shape["x"] > 1 else "y"
    a, spec = positive(16, batch=(4,)), PartitionSpec(axis)
    inner = jax.shard_map(
        dl.cholesky, mesh=on.mesh, in_specs=spec, out_specs=spec, axis_names={axis}
    )
    assert_factors(a, on.run(inner, a))


def test_meshes_that_alternate(on):
    devices = on.mesh.devices
    meshes = [on.mesh, Mesh(devices.reshape(-1), ("z",)), Mesh(devices[::-1, ::-1], ("x", "y"))]
    solve = jax.jit(lambda a: dl.solve(a, np.ones(16), assume_a="pos"))
    matrices = [dl.shard(minij(16), mesh) for mesh in meshes]
    for a in matrices * 3:
        assert_close(solve(a).addressable_data(0), np.eye(16)[0])
