"""Replaces equations in a program that is about to be lowered. The rest keeps its identity."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.core import Primitive, Var
from jax.interpreters import mlir

from .._routines.lowering import lower_function

type Steps = Callable[
    [Any], Iterable[Any]
]  # from a jaxpr to its new equations, some perhaps unused

# Stands in a program that is only going to be lowered, so it needs no other rule.
_call_p = Primitive("distlinalg_rerouted")
_call_p.def_abstract_eval(lambda *_, function, aval: aval)
mlir.register_lowering(
    _call_p,
    lambda ctx, *values, function, aval: lower_function(lambda *xs: [function(*xs)], ctx, *values),
    cacheable=False,
)


def rerouted(equation: Any, function: Callable[..., jax.Array], operands: list[Any]) -> Any:
    """The equation, with its one result now that of this function."""
    parameters = {"function": function, "aval": equation.outvars[0].aval}
    return equation.replace(primitive=_call_p, params=parameters, invars=operands)


def with_steps(value: Any, steps: Steps) -> Any:
    """For a jaxpr, or a parameter that may hold some."""
    if isinstance(value, tuple) and any(hasattr(x, "eqns") for x in value):
        parts = [with_steps(x, steps) for x in value]
        if all(map(operator.is_, parts, value)):
            return value
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if not hasattr(value, "eqns"):
        return value
    if (inner := getattr(value, "jaxpr", value)) is not value:
        return value if (new := with_steps(inner, steps)) is inner else value.replace(jaxpr=new)
    equations = list(steps(value))
    if all(map(operator.is_, equations, value.eqns)):
        return value
    live, kept = {v for v in value.outvars if isinstance(v, Var)}, []
    for equation in reversed(equations):
        if equation.effects or live.intersection(equation.outvars):
            kept.append(equation)
            live.update(v for v in equation.invars if isinstance(v, Var))
    return value.replace(eqns=kept[::-1])


def with_inner(equation: Any, steps: Steps) -> Any:
    """For the jaxprs that an equation calls."""
    inner = {k: with_steps(x, steps) for k, x in equation.params.items()}
    same = all(x is equation.params[k] for k, x in inner.items())
    return equation if same else equation.replace(params=inner)
