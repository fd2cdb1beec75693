"""Fits a Gaussian process to handwritten digits, with its kernel matrix sharded throughout.

The data are the 8x8 images of E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
Digits" (UCI Machine Learning Repository), as scikit-learn ships them. The process regresses each
digit's indicator on the pixels. Its three hyperparameters are fitted by the gradient of the
marginal likelihood, and the likelihood, gradient and predictions are checked against SciPy.

    python examples/gaussian_process.py --cpu-devices 8
    jax-distlinalg launch -n 2 examples/gaussian_process.py
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.spatial.distance
from jax.sharding import PartitionSpec
from sklearn.datasets import load_digits

from jax_plugins import distlinalg as dl


def kernel(theta: jax.Array, x: jax.Array, z: jax.Array) -> jax.Array:
    """Squared exponential. theta holds the logarithms of the variance, length and noise."""
    distances = (x**2).sum(1)[:, None] + (z**2).sum(1) - 2 * x @ z.T
    return jnp.exp(theta[0] - distances / (2 * jnp.exp(2 * theta[1])))


def covariance(theta: jax.Array, x: jax.Array) -> jax.Array:
    # Each device computes its own block: the sharding that the solver asks for reaches back here.
    return kernel(theta, x, x) + jnp.exp(theta[2]) * jnp.eye(len(x))


def loss(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """The negative log-likelihood per value. The ten rows of y share one factorization."""
    return -dl.gaussian_logpdf(y, 0.0, covariance(theta, x)).sum() / y.size


@jax.jit
def predict(theta: jax.Array, x: jax.Array, y: jax.Array, new: jax.Array) -> jax.Array:
    return kernel(theta, new, x) @ dl.solve(covariance(theta, x), y.T, assume_a="pos")


def with_scipy(
    theta: np.ndarray, x: np.ndarray, y: np.ndarray, new: np.ndarray
) -> list[np.ndarray]:
    """The loss, its gradient and the predictions, from their closed forms."""
    variance, length, noise = np.exp(theta)
    scaled, cross = (
        scipy.spatial.distance.cdist(z, x, "sqeuclidean") / length**2 for z in (x, new)
    )
    k, identity = variance * np.exp(-scaled / 2), np.eye(len(x))
    factor = scipy.linalg.cho_factor(k + noise * identity)
    alpha = scipy.linalg.cho_solve(factor, y.T)
    logdet = 2 * np.log(factor[0].diagonal()).sum()
    value = (y.T * alpha).sum() + len(y) * logdet + y.size * np.log(2 * np.pi)
    weights = len(y) * scipy.linalg.cho_solve(factor, identity) - alpha @ alpha.T
    gradient = np.array([(weights * dk).sum() for dk in (k, k * scaled, noise * identity)])
    return [value / (2 * y.size), gradient / (2 * y.size), variance * np.exp(-cross / 2) @ alpha]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    parser.add_argument("--train", type=int, default=1500, help="images to fit, of 1797")
    parser.add_argument("--steps", type=int, default=15, help="the most L-BFGS iterations")
    arguments = parser.parse_args()
    if not 0 < arguments.train < 1797:
        parser.error("--train must leave some of the 1797 images for each of fitting and testing")
    jax.config.update("jax_enable_x64", True)
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)
    say = print if jax.process_index() == 0 else lambda *_: None

    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    train, test = np.split(order, [arguments.train])
    data = images[train] / 16, np.eye(10)[digits[train]].T - 0.1, images[test] / 16
    mesh = dl.make_mesh()
    x, y, new = (dl.shard(array, mesh, PartitionSpec()) for array in data)

    theta = np.log([0.1, 2.0, 0.01])
    objective = jax.jit(jax.value_and_grad(loss))
    say(dl.explain(objective, theta, x, y))
    theta = scipy.optimize.minimize(
        lambda theta: jax.device_get(objective(theta, x, y)),
        theta,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": arguments.steps},
        callback=lambda intermediate_result: say(f"loss {intermediate_result.fun:.6f}"),
    ).x

    ours = jax.device_get([*objective(theta, x, y), predict(theta, x, y, new)])
    say("variance {:.4f}, length {:.3f}, noise {:.2e}".format(*np.exp(theta)))
    say(f"{(ours[2].argmax(1) == digits[test]).mean():.1%} of {len(test)} held-out digits right")
    errors = [abs(a - b).max() for a, b in zip(ours, with_scipy(theta, *data), strict=True)]
    say("differences from SciPy: loss {:.1e}, gradient {:.1e}, predictions {:.1e}".format(*errors))
    if not np.max(errors) < 1e-8:
        sys.exit("The results do not agree with SciPy.")
    say("agrees with SciPy")


if __name__ == "__main__":
    main()
