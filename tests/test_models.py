"""Unchanged models of other libraries, fitted to real data with their covariance sharded.

The data are scikit-learn's copy of the diabetes study of Efron, Hastie, Johnstone and Tibshirani.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_diabetes
from support import cpu_mesh

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close

STEPS = 25


def numpyro_fit(x, y):
    import numpyro
    from numpyro import distributions, infer

    def model(x, y):
        size, length, noise = (
            numpyro.sample(name, distributions.LogNormal(0.0, 1.0))
            for name in ("size", "length", "noise")
        )
        distances = ((x[:, None] - x) ** 2).sum(-1)
        cov = size * jnp.exp(-distances / (2 * length**2)) + noise * jnp.eye(len(x))
        numpyro.sample("y", distributions.MultivariateNormal(0.0, cov), obs=y)

    guide = infer.autoguide.AutoDelta(model)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(0.1), infer.Trace_ELBO())
    result = svi.run(jax.random.key(0), STEPS, x, y, progress_bar=False)
    return result.params, result.losses


def gpjax_fit(x, y):
    import gpjax as gpx

    data = gpx.Dataset(X=x, y=y[:, None])
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=gpx.kernels.RBF())
    model, losses = gpx.fit(
        model=prior * gpx.likelihoods.Gaussian(),
        objective=lambda model, data: -gpx.objectives.conjugate_mll(model, data),
        train_data=data,
        optim=optax.adam(0.1),
        num_iters=STEPS,
        verbose=False,
    )
    return jax.tree.leaves(model), losses


def tinygp_fit(x, y):
    from tinygp import GaussianProcess, kernels

    def loss(logs, x, y):
        size, length, noise = jnp.exp(logs)
        return -GaussianProcess(size * kernels.ExpSquared(length), x, diag=noise).log_probability(y)

    @jax.jit
    def step(logs, state, x, y):
        value, slope = jax.value_and_grad(loss)(logs, x, y)
        updates, state = optimizer.update(slope, state)
        return optax.apply_updates(logs, updates), state, value

    optimizer, logs, losses = optax.adam(0.1), jnp.zeros(3), []
    state = optimizer.init(logs)
    for _ in range(STEPS):
        logs, state, value = step(logs, state, x, y)
        losses.append(float(value))
    return logs, np.array(losses)


@pytest.mark.slow
@pytest.mark.parametrize("fit", [numpyro_fit, gpjax_fit, tinygp_fit])
def test_a_model_reaches_the_values_that_it_reaches_without_routing(fit, caplog):
    x, y = ((v - v.mean(0)) / v.std(0) for v in load_diabetes(return_X_y=True))
    x, y = (dl.shard(v, cpu_mesh((2,)), jax.P("x")) for v in (x, y))
    with dl.options(intercept="off"):
        stock = fit(x, y)
    with dl.options(min_size=len(x), log="on"):
        parameters, losses = fit(x, y)
    routed = [record.message for record in caplog.records]
    assert any(text.startswith("cholesky(float64[442, 442])") for text in routed), routed
    assert all("engine:           xla" in text for text in routed)
    assert losses[-1] < 0.9 * losses[0]
    assert_close((parameters, losses), stock)
    assert_close(losses, stock[1], 1e-11)


def test_numpyro_takes_a_sharded_covariance():
    """It factors the matrix under `jax.ensure_compile_time_eval`, to check it."""
    from numpyro.distributions import MultivariateNormal
    from scipy.stats import multivariate_normal

    x = load_diabetes().data
    cov = np.cov(x.T)
    with dl.options(min_size=len(cov)):
        sharded = dl.shard(cov, cpu_mesh((2,)))

        def density(cov):
            return MultivariateNormal(x.mean(0), cov).log_prob(x[0])

        assert "engine:" in plans(density, sharded)
        assert_close(density(sharded), multivariate_normal(x.mean(0), cov).logpdf(x[0]))
