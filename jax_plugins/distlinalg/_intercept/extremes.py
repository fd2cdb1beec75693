"""Keeps NaN in a maximum or minimum of what a routed call has computed.

XLA drops NaN from one that spans devices. Stock JAX's factors are whole on each device, so a
program may count on it, as `jnp.linalg.cond` does for a singular matrix.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Var, jaxprs_in_params

from . import ROUTED, functions
from .rewriting import rerouted, with_inner, with_steps

_LOOPS = "scan", "while"  # whose results come back as their operands


def _may_be_routed(equation: Any) -> bool:
    inner = (x for jaxpr in jaxprs_in_params(equation.params) for x in jaxpr.eqns)
    return equation.primitive.name in ROUTED or any(map(_may_be_routed, inner))


def _extreme(equation: Any, x: jax.Array) -> jax.Array:
    found = equation.primitive.bind(x, **equation.params)
    return jnp.where(jnp.isnan(x).any(equation.params["axes"]), jnp.nan, found)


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
        if name in ("reduce_max", "reduce_min"):
            floating = jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)
            function = functools.partial(_extreme, equation)
            yield rerouted(equation, function, equation.invars) if floating else equation
        elif name == "shard_map" or functions.is_replaced(equation):
            yield equation
        else:
            yield with_inner(equation, functools.partial(_steps, downstream=fed or name in _LOOPS))


def guarded(jaxpr: Any) -> Any:
    """The program with those that keep it; or the same object."""
    return with_steps(jaxpr, functools.partial(_steps, downstream=False))
