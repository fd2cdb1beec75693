"""Routes those of JAX's functions that are loops or slices around a primitive, each as a whole.

A transformation keeps a function's name and changes its meaning. So a call is recognized only if
the function, traced again, gives the same program.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.scipy.linalg as stock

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
        if traced is given or str(traced) == str(given):
            return lambda *operands, ours=ours: jax.tree.leaves(ours(*operands))
    return None
