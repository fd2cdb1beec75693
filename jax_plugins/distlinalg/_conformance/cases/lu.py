"""LU, and the solves and determinants that rest on it."""

from typing import Any

import jax
import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from ... import _api as dl
from ..._api.arguments import DTYPES
from ..._plan import Shape
from ..checks import assert_close, assert_lu, assert_small, assert_solves, norm
from ..configuration import Configuration
from ..matrices import adjoint, hard_matrices, minij, random
from ..registry import case


def _pivots_partially(on: Configuration) -> bool:
    one_row = on.mesh.axis_sizes[0] == 1 and on.mesh.size < 4
    return on.engine == "local" or one_row


def _assert_lu(on: Configuration, a: np.ndarray, lu: np.ndarray, pivots: np.ndarray) -> None:
    # Complex pivots are chosen by |re| + |im|, so L may exceed 1 even with partial pivoting.
    assert_lu(a, lu, pivots, 1.5 if _pivots_partially(on) else 10)


@case(each=DTYPES)
def lu_of_hard_matrices(on: Configuration, dtype: DTypeLike) -> None:
    a, b = hard_matrices(28, 28, dtype), random((28,), dtype)

    def both(a: jax.Array) -> Any:
        side = (a * b).sum(1)
        return dl.lu_factor(a, with_info=True), dl.solve(a, side), side

    ((lu, pivots), info), x, sides = on.each(both, a)
    for i, one in enumerate(zip(a, lu, pivots, strict=True)):
        # With equal columns, pivots shrink until cuSOLVER's reciprocal of one overflows.
        if not (i == 11 and info[i] > 0 and np.isnan(lu[i]).all() and on.on_gpu):
            _assert_lu(on, *one)
    assert info[[0, 8, 9, 10]].tolist() == [0, 0, 2, 1]
    assert np.isnan(x[info > 0]).all()
    regular = [0, 2, 5, 6, 7, 8]
    assert_solves(a[regular], x[regular, :, None], sides[regular, :, None])


@case(each=[(29, 29), (36, 12), (12, 36), (1, 1)])
def factors_are_those_of_scipy(on: Configuration, shape: Shape) -> None:
    """Where each column has an entry far larger than the rest, every method picks that one."""
    a = np.stack([random(shape)] * 2)
    a[1] += 1e3 * np.random.default_rng(0).permutation(np.eye(shape[0], shape[1]))
    with dl.options(block_size=5):
        lu, pivots = on.each(dl.lu_factor, a)
    for i in range(2):
        _assert_lu(on, a[i], lu[i], pivots[i])
        if _pivots_partially(on) or i == 1:
            assert_close((lu[i], pivots[i]), scipy.linalg.lu_factor(a[i]))


@case(composite=True)
def systems(on: Configuration) -> None:
    a, b = random((20, 20), "complex128"), random((20, 12), "complex128")

    def everything(a: jax.Array, b: jax.Array) -> Any:
        factors = dl.lu_factor(a)
        solutions = [dl.lu_solve(factors, x, trans) for trans, x in enumerate((b, b[:, 0], b))]
        return solutions, dl.solve(a, b), dl.inv(a), dl.slogdet(a), dl.det(a)

    (plain, transposed, conjugated), x, inverse, slogdet, det = on.run(everything, a, b)
    for system in [
        (a, plain, b),
        (a.T, transposed, b[:, 0]),
        (adjoint(a), conjugated, b),
        (a, x, b),
    ]:
        assert_solves(*system)
    assert_small(a @ inverse - np.eye(20), norm(a) * norm(inverse), a.dtype)
    assert_close([*slogdet, det], [*np.linalg.slogdet(a), np.linalg.det(a)])


@case(composite=True)
def reversed_singular_and_not_finite(on: Configuration) -> None:
    a = np.stack([minij(16)[::-1]] * 4)
    a[1, :, 9], a[2, 15, 0], a[3, 0, 15] = 0, np.nan, np.inf

    def attempt(a: jax.Array) -> Any:
        return dl.solve(a, np.ones(16), with_info=True), dl.slogdet(a), dl.lu_factor(a)[0]

    (x, info), (sign, logdet), lu = on.each(attempt, a)
    assert_close(x[0], np.eye(16)[0])
    assert info.tolist() == [0, 10, 1, 1] and np.isnan(x[1:]).all()
    assert sign[:2].tolist() == [1, 0] and abs(logdet[0]) < 1e-12 and logdet[1] == -np.inf
    assert np.isfinite(lu[:2]).all() and all(np.isnan(y[2:]).all() for y in (sign, logdet, lu))


@case(composite=True, distributed=True)
def an_elimination_that_overflows_ends(on: Configuration) -> None:
    """Wilkinson's matrix doubles its last columns at every step. cuSOLVER's getrf may then hang."""
    m, n = 4096 if on.on_gpu else 192, 192
    a = np.eye(m, n, dtype="float32") - np.tri(m, n, -1, dtype="float32")
    a[:, -40:] = 1e30
    with dl.options(block_size=48):
        (lu, _), info = on.run(lambda a: dl.lu_factor(a, with_info=True), a)
    assert info > 0 and np.isnan(lu).all()


@case(composite=True)
def pivots_near_overflow(on: Configuration) -> None:
    """Their reciprocals, or the smaller parts of complex ones, are subnormal."""
    n = 24

    def results(a: jax.Array, t: jax.Array, b: jax.Array, c: jax.Array) -> Any:
        return dl.solve(a, b), dl.solve_triangular(t, c, trans="C"), dl.slogdet(a).logabsdet

    for dtype, size in ("float32", 2.0**127), ("complex64", 2.0**119):
        diagonal, x = random((2, n), dtype)
        a, x = random((n, n), dtype) / n + np.diag(diagonal / abs(diagonal)), x / 8
        operands = a[::-1], np.triu(a), a[::-1] @ x, np.triu(a).conj().T @ x
        *solutions, logdet = on.run(results, *(size * y for y in operands))
        assert_close(tuple(solutions), (x, x), 1e-5)
        assert abs(logdet - n * np.log(size) - np.linalg.slogdet(a).logabsdet) < 1e-3
