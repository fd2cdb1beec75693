"""Stock JAX calls, which the plugin routes wherever there are several devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import _api as dl
from ..._api.explain import plans
from ..checks import assert_close
from ..configuration import Configuration
from ..matrices import positive
from ..registry import case


@case(composite=True, distributed=True)
def stock_calls(on: Configuration) -> None:
    a = positive(32)

    def job(a: jax.Array) -> Any:
        slope = jax.grad(lambda a: jnp.log(jnp.linalg.cholesky(a).diagonal()).sum())(a)
        return slope, jnp.linalg.solve(a[::-1], np.ones(32)), jnp.linalg.qr(a, "r")

    with dl.options(min_size=32):
        assert ("engine:" in plans(job, dl.shard(a, on.mesh))) == (on.mesh.size > 1)
        results = on.run(job, a)
    expected = np.linalg.inv(a) / 2, np.linalg.solve(a, np.ones(32)), np.linalg.qr(a, "r")
    assert_close(results, expected)


@case(composite=True, distributed=True)
def stock_results_stay_replicated(on: Configuration) -> None:
    a = positive(32)
    with dl.options(min_size=32):
        for spec in (jax.P(), None):
            # Across processes, only a replicated array can be read like this.
            factor = jnp.linalg.cholesky(dl.shard(a, on.mesh, spec))
            assert factor.is_fully_replicated
            assert_close(np.asarray(factor), np.linalg.cholesky(a))
