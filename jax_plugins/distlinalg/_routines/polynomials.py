"""Polynomials in a matrix, with their mixed derivatives along any directions. Used at lowering.

A `Jet` has a matrix for each subset of the directions, whose members are the bits of its number.
The first is the value, and the last is the derivative along all of them.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.fusion import largest, total
from .lowering import Site
from .matmul import Matmul

type Jet = list[jax.Array]

POWERS = 4


def jet(a: jax.Array, *directions: jax.Array) -> Jet:
    found = [a] + [jnp.zeros_like(a)] * (2 ** len(directions) - 1)
    for i, direction in enumerate(directions):
        found[1 << i] = direction
    return found


def product(site: Site, x: Jet, y: Jet) -> Jet:
    def derivative(whole: int) -> jax.Array:
        first, *rest = (
            Matmul().compute(site, x[part], y[whole - part])
            for part in range(whole + 1)
            if part & whole == part
        )
        return sum(rest, first)

    return list(map(derivative, range(len(x))))


def powers(site: Site, x: Jet) -> list[Jet]:
    square = product(site, x, x)
    return [x, square, product(site, square, x), product(site, square, square)]


def evaluate(site: Site, powers: Sequence[Jet], coefficients: np.ndarray) -> Jet:
    """The sum of coefficients[k - 1] X^k, by Paterson and Stockmeyer's Horner rule in X^4."""
    table = jnp.asarray(coefficients.reshape(-1, POWERS), jnp.finfo(powers[0][0].dtype).dtype)

    def group(weights: jax.Array) -> Jet:
        return [
            functools.reduce(jnp.add, (weights[k] * terms[k] for k in reversed(range(POWERS))))
            for terms in zip(*powers, strict=True)
        ]

    def step(total: Jet, weights: jax.Array) -> tuple[Jet, None]:
        return list(map(jnp.add, product(site, powers[-1], total), group(weights))), None

    return lax.scan(step, group(table[-1]), table[:-1], reverse=True)[0]


def norm(x: jax.Array) -> jax.Array:
    """The 1-norm, with room to broadcast against the matrices."""
    return largest(total(abs(x), -2), -1)[..., None, None]
