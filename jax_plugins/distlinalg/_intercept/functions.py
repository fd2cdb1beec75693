"""Routes those of JAX's functions that are loops or slices around a primitive, each as a whole.

A transformation keeps a function's name and changes its meaning. So a call is recognized only if
the function, traced again, gives the same program.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.scipy.linalg as stock
from jax.extend.core import jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from .. import _api as dl
from .._jax import private

type Function = Callable[..., Any]

_DEFAULT_TOL = 1e-8  # of JAX's solve_sylvester


def _sylvester(function: Function, **keywords: Any) -> Function:
    """With any `tol` as a fourth operand."""

    def call(a: Any, b: Any, c: Any, *tol: Any) -> Any:
        return function(a, b, c, **keywords | ({"tol": tol[0]} if tol else {}))

    return call


def _candidates(name: str) -> Iterator[tuple[Function, Function]]:
    """Each way that JAX's function of this name can be called, with ours."""
    if name == "expm":
        yield stock.expm, dl.expm
    elif name == "_sqrtm":
        yield stock.sqrtm, dl.sqrtm
    elif name == "hessenberg":
        for calc_q in (False, True):
            theirs, ours = stock.hessenberg, dl.hessenberg
            yield functools.partial(theirs, calc_q=calc_q), functools.partial(ours, calc_q=calc_q)
    elif name == "solve_sylvester":
        for method in ("schur", "eigen"):
            ours = _sylvester(dl.solve_sylvester, tol=_DEFAULT_TOL)
            yield _sylvester(stock.solve_sylvester, method=method), ours


def as_call(jaxpr: Any) -> Any:
    """The program as one call of itself. Unless that is routed, it is lowered as before."""
    inner = jax.jit(jaxpr_as_fun(jaxpr), inline=jax.Inline.JAX_LATE)
    outer = private.traced_for_lowering(lambda *xs: inner(*xs), jaxpr.in_avals)
    call, info = outer.eqns[-1], jaxpr.jaxpr.debug_info
    if list(call.invars) != list(outer.invars) or list(call.outvars) != list(outer.outvars):
        return jaxpr
    call = call.replace(params=call.params | {"jaxpr": jaxpr, "name": info.func_name})
    return outer.replace(jaxpr=outer.jaxpr.replace(eqns=[call], debug_info=info))


def _text(jaxpr: Any) -> str:
    """Without dead code, which JAX may have removed by now, or the marks that leaves on a scan."""
    return re.sub(r"ft_(in|out)=.*", "", str(dce_jaxpr(jaxpr.jaxpr, True, instantiate=True)[0]))


def replacement(parameters: Any, avals: Sequence[Any]) -> Function | None:
    """For a `jit` call with these parameters, the function that gives its list of results."""
    given = parameters["jaxpr"]
    for theirs, ours in _candidates(parameters["name"]):
        try:
            traced = (
                private.traced_for_lowering(lambda *xs, f=theirs: f(*xs), avals)
                .eqns[-1]
                .params["jaxpr"]
            )
        except (TypeError, ValueError):  # These are not its operands.
            continue
        if traced is given or _text(traced) == _text(given):
            return lambda *operands, ours=ours: jax.tree.leaves(ours(*operands))
    return None


def is_replaced(equation: Any) -> bool:
    avals = [v.aval for v in equation.invars]
    return equation.primitive.name == "jit" and bool(replacement(equation.params, avals))
