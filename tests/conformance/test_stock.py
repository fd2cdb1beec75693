"""Stock JAX calls, which the plugin routes wherever there are several devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, positive

from jax_plugins import distlinalg as dl

pytestmark = [pytest.mark.composite, pytest.mark.distributed]


def test_stock_calls(on):
    a = positive(32)

    def job(a):
        slope = jax.grad(lambda a: jnp.log(jnp.linalg.cholesky(a).diagonal()).sum())(a)
        return slope, jnp.linalg.solve(a[::-1], np.ones(32)), jnp.linalg.qr(a, "r")

    with dl.options(min_size=32):
        assert ("engine:" in dl.explain(job, dl.shard(a, on.mesh))) == (on.mesh.size > 1)
        results = on.run(job, a)
    expected = np.linalg.inv(a) / 2, np.linalg.solve(a, np.ones(32)), np.linalg.qr(a, "r")
    assert_close(results, expected)
