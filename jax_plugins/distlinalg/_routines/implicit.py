"""The pieces of derivative rules that are defined by an equation, and so hold at every order."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.shardings import per_column, per_row, typed_like
from .matmul import matmul

type Linear = Callable[[jax.Array], jax.Array]


def solution(operator: Linear, b: jax.Array, solve: Linear) -> jax.Array:
    """The x of operator(x) = b. Derivatives see the operator, and never what `solve` holds."""

    def typed(f: Linear) -> Linear:
        return lambda x: typed_like(f(x), jax.typeof(x))

    def transposed(_: object, g: jax.Array) -> jax.Array:
        return jax.linear_transpose(typed(solve), g)(g)[0]

    return lax.custom_linear_solve(typed(operator), b, lambda _, x: typed(solve)(x), transposed)


def quotient(x: jax.Array, by: jax.Array, undefined: jax.Array) -> jax.Array:
    """x / by, which is NaN where it is `undefined`. But zero stays zero, in either mode of AD."""
    fixed = jnp.where(undefined, jnp.nan, lax.stop_gradient(by))

    def divide(_: object, x: jax.Array) -> jax.Array:
        return jnp.where(x == 0, 0, x / fixed)

    return lax.custom_linear_solve(lambda y: y * by, x, divide, symmetric=True)


def to_basis(left: jax.Array, x: jax.Array, right: jax.Array) -> jax.Array:
    """left^H x right"""
    return matmul(left, matmul(x, right, like=x), like=x, adjoints=(True, False))


def from_basis(left: jax.Array, x: jax.Array, right: jax.Array) -> jax.Array:
    """left x right^H"""
    return matmul(left, matmul(x, right, like=x, adjoints=(False, True)), like=x)


def commutator(a: jax.Array, b: jax.Array) -> jax.Array:
    return matmul(a, b, like=a) - matmul(b, a, like=a)


def on_diagonal(x: jax.Array, offset: int = 0) -> jax.Array:
    """Which entries of a square matrix lie so far right of the diagonal."""
    index = jnp.arange(x.shape[-1])
    return per_row(index + offset, x) == per_column(index, x)
