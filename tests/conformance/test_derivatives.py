"""Gradients of the factorizations, against central differences of NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from derivative_cases import CASES
from support import assert_close

from jax_plugins import distlinalg as dl

pytestmark = pytest.mark.composite


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.every_engine])
def test_gradient(on, name):
    case = CASES[name]
    gradient = on.run(jax.grad(case.loss), case.point)
    assert_close((gradient * case.direction).real.sum(), case.slope(), 1e-6)


def test_repeated_eigenvalues_and_singular_values(on):
    e12 = np.zeros((3, 3))
    e12[0, 1] = 1

    def slopes(scale):
        def top(a):
            v = dl.eigh(a).eigenvectors[:, -1]
            return v[0] * v[1]

        a, identity = scale * jnp.diag(jnp.array([4.0, 1, 1])), scale * jnp.eye(3)
        return (
            jax.jvp(top, (a,), (scale * (e12 + e12.T),))[1],
            jax.grad(lambda a: jnp.trace(dl.inverse_root(a, 2)))(identity) * scale**1.5,
            jax.jvp(lambda a: dl.polar(a)[0], (identity,), (scale * e12,))[1],
        )

    expected = 1 / 3, -np.eye(3) / 2, (e12 - e12.T) / 2
    results = on.each(slopes, np.array([1, 1e-100, 1e100]))
    assert_close(results, [np.stack([x] * 3) for x in expected])
