"""Trains a small network on handwritten digits by Shampoo, with sharded statistics.

The data are the 8x8 images of E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
Digits" (UCI Machine Learning Repository), as scikit-learn ships them.

    python examples/shampoo_digits.py --cpu-devices 4
"""

import argparse
import sys
from typing import Any

import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg.interop.optax import shampoo

TRAINING, STEPS = 1400, 60


def logits(params: Any, images: Any) -> jax.Array:
    return jax.nn.relu(images @ params["first"] + params["bias"]) @ params["second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    arguments = parser.parse_args()
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)

    random, digits, mesh = np.random.default_rng(0), load_digits(), dl.make_mesh()
    order = random.permutation(len(digits.data))
    images, labels = (digits.data[order] / 16).astype("float32"), digits.target[order]
    shapes = {"first": (64, 64), "bias": (64,), "second": (64, 10)}
    params = {
        k: dl.shard(random.normal(0, 0.1, s).astype("float32"), mesh) for k, s in shapes.items()
    }

    def loss(params: Any) -> jax.Array:
        scores = logits(params, images[:TRAINING])
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels[:TRAINING]).mean()

    optimizer = shampoo(0.2, mesh=mesh, update_every=5)

    @jax.jit
    def train(params: Any, state: Any) -> Any:
        def step(_: int, carry: Any) -> Any:
            updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
            return optax.apply_updates(carry[0], updates), state

        params, state = jax.lax.fori_loop(0, STEPS, step, (params, state))
        right = logits(params, images[TRAINING:]).argmax(1) == labels[TRAINING:]
        return state, loss(params), right.mean()

    state, final, accuracy = train(params, optimizer.init(params))
    statistic = state[0].statistics["first"][0]
    print(
        f"each device holds {statistic.addressable_data(0).shape} of a {statistic.shape} statistic"
    )
    print(f"training loss {final:.4f}, held-out accuracy {accuracy:.3f}")
    sys.exit(0 if accuracy > 0.95 else "The network has not learned.")


if __name__ == "__main__":
    main()
