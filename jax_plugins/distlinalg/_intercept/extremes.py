"""Keeps NaN in a maximum or minimum of what a routed call has computed.

XLA drops NaN from one that spans devices. Stock JAX's factors are whole on each device, so a
program may count on it, as `jnp.linalg.cond` does for a singular matrix.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Var, jaxprs_in_params

from . import ROUTED, functions
from .rewriting import rerouted, with_inner, with_steps

_LOOPS = "scan", "while"  # whose results come back as their operands


def _may_be_routed(equation: Any) -> bool:
    inner = (x for jaxpr in jaxprs_in_params(equation.params) for x in jaxpr.eqns)
    return equation.primitive.name in ROUTED or any(map(_may_be_routed, inner))


def _reduced(equation: Any, axes: Sequence[int], x: jax.Array, *start: jax.Array) -> jax.Array:
    (found,) = jax.tree.leaves(equation.primitive.bind(x, *start, **equation.params))
    return jnp.where(jnp.isnan(x).any(axes), jnp.nan, found)


def _lexicographic(equation: Any, axes: Sequence[int], x: jax.Array) -> jax.Array:
    """JAX's order of complex numbers, for which XLA has no collective."""
    real = _reduced(equation, axes, x.real)
    last = -jnp.inf if equation.primitive.name == "reduce_max" else jnp.inf
    ties = jnp.where(x.real == jnp.expand_dims(real, axes), x.imag, last)
    return lax.complex(real, _reduced(equation, axes, ties))


def _scattered(equation: Any, x: jax.Array, index: jax.Array, y: jax.Array) -> jax.Array:
    numbers, mode = (equation.params[name] for name in ("dimension_numbers", "mode"))
    old, new = (jnp.isnan(v).astype(jnp.int32) for v in (x, y))
    found = equation.primitive.bind(x, index, y, **equation.params)
    return jnp.where(lax.scatter_add(old, index, new, numbers, mode=mode) > 0, jnp.nan, found)


def _replacement(equation: Any) -> Callable[..., jax.Array] | None:
    name, given = equation.primitive.name, equation.params
    if name in ("reduce_max", "reduce_min"):
        is_complex = equation.outvars[0].aval.dtype.kind == "c"
        function = functools.partial(
            _lexicographic if is_complex else _reduced, equation, given["axes"]
        )
    elif name == "reduce" and [x.primitive.name for x in given["jaxpr"].eqns] in (["max"], ["min"]):
        function = functools.partial(_reduced, equation, given["dimensions"])
    elif name in ("scatter-max", "scatter-min"):
        function = functools.partial(_scattered, equation)
    else:
        return None
    first, *more = equation.outvars
    return function if jnp.issubdtype(first.aval.dtype, jnp.inexact) and not more else None


def _steps(jaxpr: Any, *, downstream: bool) -> Iterator[Any]:
    """`downstream` says whether its arguments may have come from a routed call."""
    reached = set(jaxpr.invars if downstream else ())
    for equation in jaxpr.eqns:
        name, routed = equation.primitive.name, _may_be_routed(equation)
        fed = any(isinstance(v, Var) and v in reached for v in equation.invars)
        if not (fed or routed):
            yield equation
            continue
        reached.update(equation.outvars)
        if function := _replacement(equation):
            yield rerouted(equation, function, equation.invars)
        elif name == "shard_map" or functions.is_replaced(equation):
            yield equation
        else:
            yield with_inner(equation, functools.partial(_steps, downstream=fed or name in _LOOPS))


def guarded(jaxpr: Any) -> Any:
    """The program with those that keep it; or the same object."""
    return with_steps(jaxpr, functools.partial(_steps, downstream=False))
