"""Solvers for `lineax.linear_solve`, in place of lineax's own of the same names.

A state holds the factors once. Transposing or conjugating it changes two flags, and no matrix.
"""

import abc
from typing import Any

import jax

from .. import _api as dl
from .._routines.matmul import matmul
from .._routines.rearrange import adjoint as adjoint_of
from ._extras import require

__all__ = ["LU", "QR", "Cholesky"]

_lx = require("lineax")
_eqx = require("equinox")


class _State(_eqx.Module):  # type: ignore[name-defined]
    factors: Any
    structures: Any
    transposed: bool = _eqx.field(static=True, default=False)
    conjugated: bool = _eqx.field(static=True, default=False)


class _Solver(_lx.AbstractLinearSolver):  # type: ignore[name-defined]
    @abc.abstractmethod
    def _factor(self, operator: Any) -> Any: ...

    @abc.abstractmethod
    def _solve(self, factors: Any, b: jax.Array, adjoint: bool) -> jax.Array:
        """With the matrix that was factored, or its adjoint."""

    def init(self, operator: Any, options: dict[str, Any]) -> _State:
        return _State(self._factor(operator), _lx.internal.pack_structures(operator))

    def compute(self, state: _State, vector: Any, options: dict[str, Any]) -> Any:
        b = _lx.internal.ravel_vector(vector, state.structures)
        flip = state.transposed != state.conjugated
        x = self._solve(state.factors, b.conj() if flip else b, state.transposed)
        solution = _lx.internal.unravel_solution(x.conj() if flip else x, state.structures)
        return solution, _lx.RESULTS.successful, {}

    def transpose(self, state: _State, options: dict[str, Any]) -> Any:
        structures = _lx.internal.transpose_packed_structures(state.structures)
        return _State(state.factors, structures, not state.transposed, state.conjugated), options

    def conj(self, state: _State, options: dict[str, Any]) -> Any:
        flags = state.transposed, not state.conjugated
        return _State(state.factors, state.structures, *flags), options

    def assume_full_rank(self) -> bool:
        return True


class Cholesky(_Solver):
    """For an operator that is tagged as positive or negative semidefinite, and is not singular.

    If the operator is not finite and definite, the solution is NaN, which `linear_solve` reports
    as a failure.

    Raises:
      ValueError: from `linear_solve`, if the operator has neither tag.

    Examples:
      >>> import lineax as lx
      >>> a = jnp.array([[4.0, 2.0], [2.0, 5.0]])
      >>> operator = lx.MatrixLinearOperator(a, lx.positive_semidefinite_tag)
      >>> solver = dl.interop.lineax.Cholesky()
      >>> print(lx.linear_solve(operator, jnp.array([8.0, 12.0]), solver).value)
      [1. 2.]
    """

    def _factor(self, operator: Any) -> Any:
        negative = _lx.is_negative_semidefinite(operator)
        if not (negative or _lx.is_positive_semidefinite(operator)):
            raise ValueError(
                "Cholesky needs a definite operator. Give it lineax.positive_semidefinite_tag or "
                "lineax.negative_semidefinite_tag, or use LU."
            )
        matrix = operator.as_matrix()
        factor, _ = dl.cho_factor(-matrix if negative else matrix)
        return factor, jax.numpy.asarray(-1 if negative else 1, factor.dtype)

    def _solve(self, factors: Any, b: jax.Array, adjoint: bool) -> jax.Array:
        factor, sign = factors
        return sign * dl.cho_solve((factor, False), b)


class LU(_Solver):
    """For a square operator that is not singular.

    If the operator is not finite or has a zero pivot, the solution is NaN, which `linear_solve`
    reports as a failure.

    Raises:
      ValueError: from `linear_solve`, if the operator is not square.

    Examples:
      >>> import lineax as lx
      >>> singular = lx.MatrixLinearOperator(jnp.ones((2, 2)))
      >>> solution = lx.linear_solve(singular, jnp.ones(2), dl.interop.lineax.LU(), throw=False)
      >>> print(solution.value, solution.result == lx.RESULTS.successful)
      [nan nan] False
    """

    def _factor(self, operator: Any) -> Any:
        if operator.in_size() != operator.out_size():
            raise ValueError("LU needs a square operator. Use QR.")
        return dl.lu_factor(operator.as_matrix())

    def _solve(self, factors: Any, b: jax.Array, adjoint: bool) -> jax.Array:
        return dl.lu_solve(factors, b, trans=2 if adjoint else 0)


class QR(_Solver):
    """For an operator of full rank: least squares if it is tall, and least norm if it is wide.

    If the operator is not finite, or R has a zero on its diagonal, the solution is NaN, which
    `linear_solve` reports as a failure. Any other lack of rank goes unnoticed: use `lstsq`.

    Examples:
      >>> import lineax as lx
      >>> wide = lx.MatrixLinearOperator(jnp.array([[1.0, 2.0]]))
      >>> print(lx.linear_solve(wide, jnp.array([5.0]), dl.interop.lineax.QR()).value.round(3))
      [1. 2.]
    """

    def _factor(self, operator: Any) -> Any:
        matrix = operator.as_matrix()
        if operator.out_size() < operator.in_size():
            return {"of the adjoint": dl.qr(adjoint_of(matrix))}
        return {"plain": dl.qr(matrix)}

    def _solve(self, factors: Any, b: jax.Array, adjoint: bool) -> jax.Array:
        ((kind, (q, r)),) = factors.items()
        dtype = jax.numpy.result_type(q, b)
        q, column = q.astype(dtype), b.astype(dtype)[:, None]
        if adjoint == (kind == "plain"):  # (Q R)^H x = b
            return matmul(q, dl.solve_triangular(r, column, "C"), like=((), ()))[:, 0]
        y = matmul(q, column, like=((), ()), adjoints=(True, False))
        return dl.solve_triangular(r, y)[:, 0]
