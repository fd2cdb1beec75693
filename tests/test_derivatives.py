"""The derivative rules, which all engines share. The conformance suite takes them through each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from derivative_cases import CASES
from support import assert_close, cpu_mesh, random

from jax_plugins import distlinalg as dl


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    case = CASES[name]
    both = jax.jit(lambda a, da: jax.jvp(jax.grad(case.loss), (a,), (da,)))
    slope, curvature = ((x * case.direction).real.sum() for x in both(case.point, case.direction))
    assert_close(slope, case.slope(), 1e-6)
    if "repeated" in name and "pinv" not in name:
        assert np.isnan(curvature)
    else:
        assert_close(curvature, case.curvature(), 1e-4)


SQUARE = [
    dl.det,
    dl.inv,
    dl.eigh,
    dl.eigvalsh,
    lambda a: dl.inverse_root(a, 2),
    lambda a: dl.solve(a, a),
]
SQUARE += [
    lambda a: dl.eigh(a, b=a, subset_by_index=(1, 4)),
    lambda a: dl.lu_solve(dl.lu_factor(a), a),
]
ANY_SHAPE = [dl.qr, dl.polar, dl.pinv, dl.svdvals, lambda a: dl.lu_factor(a)[0]]
ANY_SHAPE += [lambda a: dl.svd(a, False), lambda a: dl.lstsq(a, a)[:2]]


@pytest.mark.parametrize(
    ("shape", "functions"),
    [((8, 8), SQUARE + ANY_SHAPE), ((12, 5), ANY_SHAPE), ((4, 12), ANY_SHAPE)],
)
def test_types_on_explicit_axes_under_vmap(shape, functions):
    a = dl.shard(np.ones((2, *shape), "complex64"), cpu_mesh((2, 2, 2), explicit="xyz"))
    for f in functions:
        gradient = jax.grad(lambda a, f=f: sum(abs(y).sum() for y in jax.tree.leaves(f(a))))
        with jax.set_mesh(a.sharding.mesh):
            assert jax.jit(jax.vmap(gradient)).trace(a).jaxpr.out_avals == [jax.typeof(a)]


def test_derivatives_that_do_not_exist_say_so():
    for f in (
        lambda a: dl.qr(a, "raw")[0],
        lambda a: dl.qr(a, "complete").Q,
        lambda a: dl.svd(a).U,
    ):
        with pytest.raises(NotImplementedError, match="no derivative"):
            jax.grad(lambda a, f=f: jnp.sum(f(a)))(random((4, 3)))
