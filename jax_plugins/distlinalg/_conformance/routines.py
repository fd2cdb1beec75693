"""Every public function, as a call on a matrix a and columns b, with a check of its results."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from .. import _api as dl
from . import checks
from .matrices import adjoint, diagonal_matrix, positive, unitary


@dataclasses.dataclass(frozen=True)
class Routine:
    call: Callable[[Any, Any], Any]
    check: Callable[[np.ndarray, np.ndarray, Any], None]  # for one problem of a batch
    matrix: Callable[[int, int, str, int], np.ndarray]  # of (m, n, dtype, seed); may ignore m
    solves: bool = False  # whether its first result has a column for each of b's
    spreads: bool = True  # whether an entry that is not finite makes all of the result NaN


def _positive(m: int, n: int, dtype: str, seed: int) -> np.ndarray:
    return positive(n, dtype, condition=10, seed=seed)


def _oblong(m: int, n: int, dtype: str, seed: int) -> np.ndarray:
    k = min(m, n)
    u, v = unitary(m, k, dtype, seed), unitary(n, k, dtype, seed + 1)
    return (u * np.geomspace(2, 0.5, k) @ adjoint(v)).astype(dtype)


def _square(m: int, n: int, dtype: str, seed: int) -> np.ndarray:
    return _oblong(n, n, dtype, seed)


def _indefinite(m: int, n: int, dtype: str, seed: int) -> np.ndarray:
    return _positive(m, n, dtype, seed) - np.eye(n, dtype=dtype) / 2


def _near(actual: Any, expected: Any, a: np.ndarray) -> None:
    """These matrices are well conditioned, so a forward error is as small as a backward one."""
    checks.assert_close(actual, expected, 100 * max(a.shape) * float(np.finfo(a.dtype).eps))


def _like(reference: Callable[[np.ndarray, np.ndarray], Any]) -> Callable[..., None]:
    return lambda a, b, result: _near(result, reference(a.astype(complex), b.astype(complex)), a)


def _solves(matrix: Callable[[np.ndarray], np.ndarray]) -> Callable[..., None]:
    return lambda a, b, x: checks.assert_solves(matrix(a), x, b)


def _check_slogdet(a: np.ndarray, b: np.ndarray, result: Any) -> None:
    sign, logdet = np.linalg.slogdet(a.astype(complex))
    _near(np.array(result), np.array([sign, logdet]), a)


def _check_eigh(a: np.ndarray, b: np.ndarray, result: Any) -> None:
    w, v = result
    checks.assert_values(w, np.linalg.eigvalsh(a.astype(complex)), a)
    checks.assert_orthonormal(v)
    checks.assert_product(a, v, diagonal_matrix(w), adjoint(v))


def _disc(m: int, n: int, dtype: str, seed: int) -> np.ndarray:
    """Its eigenvalues lie within 0.4 of 0.5, so that every function and equation is benign."""
    return (np.eye(n) / 2 + _square(m, n, dtype, seed) / 5).astype(dtype)


def _check_eigenvalues(a: np.ndarray, b: np.ndarray, w: Any) -> None:
    """By the characteristic polynomial, at points around them."""
    points = 4 * np.exp(1j * np.arange(len(a)))
    expected = [np.linalg.det(np.eye(len(a)) - a.astype(complex) / z) for z in points]
    _near(np.prod(1 - w[:, None] / points, 0), np.array(expected), a)


def _check_eig(a: np.ndarray, b: np.ndarray, result: Any) -> None:
    _check_eigenvalues(a, b, result[0])
    assert checks.eigen_residual(a, *result) < 30 * len(a) * np.finfo(a.dtype).eps


def _outer(b: Any) -> Any:
    return b @ adjoint(b) if isinstance(b, np.ndarray) else dl.matmul(b, b.conj().mT)


def _logpdf(cov: np.ndarray, b: np.ndarray, result: Any) -> None:
    x, wide = b.sum(1), cov.astype(complex)
    energy = np.vdot(x, np.linalg.solve(wide, x)).real + np.linalg.slogdet(wide).logabsdet
    real = cov.dtype.kind == "f"
    expected = -(energy + len(x) * np.log((1 + real) * np.pi)) / (1 + real)
    _near(np.array([result, 1]), np.array([expected, 1]), cov)


def _last_rows_first(a: Any) -> Any:
    """Pivots, which must be applied in their order."""
    return np.full(a.shape[:-1], a.shape[-1] - 1, np.int32)


def _from_lu(a: np.ndarray) -> np.ndarray:
    return np.roll((np.tril(a, -1) + np.eye(len(a))) @ np.triu(a), -1, axis=0)


ROUTINES = {
    "matmul": Routine(
        lambda a, b: dl.matmul(a, a), _like(lambda a, b: a @ a), _square, spreads=False
    ),
    "cholesky": Routine(
        lambda a, b: dl.cholesky(a), lambda a, b, f: checks.assert_factors(a, f), _positive
    ),
    "cho_factor": Routine(
        lambda a, b: dl.cho_factor(a)[0],
        lambda a, b, u: checks.assert_factors(a, adjoint(u)),
        _positive,
    ),
    "cho_solve": Routine(
        lambda a, b: dl.cho_solve((a, False), b),
        _solves(lambda a: adjoint(np.triu(a)) @ np.triu(a)),
        _positive,
        solves=True,
    ),
    "solve_triangular": Routine(
        lambda a, b: dl.solve_triangular(a, b, "T"),
        _solves(lambda a: np.triu(a).T),
        _positive,
        solves=True,
    ),
    "solve": Routine(dl.solve, _solves(lambda a: a), _square, solves=True),
    "solve pos": Routine(
        lambda a, b: dl.solve(a, b, assume_a="pos"), _solves(lambda a: a), _positive, solves=True
    ),
    "inv": Routine(lambda a, b: dl.inv(a), _like(lambda a, b: np.linalg.inv(a)), _square),
    "inv pos": Routine(
        lambda a, b: dl.inv(a, assume_a="pos"), _like(lambda a, b: np.linalg.inv(a)), _positive
    ),
    "slogdet": Routine(lambda a, b: dl.slogdet(a), _check_slogdet, _square),
    "det": Routine(lambda a, b: dl.det(a), _like(lambda a, b: np.linalg.det(a)), _square),
    "lu_factor": Routine(
        lambda a, b: dl.lu_factor(a), lambda a, b, f: checks.assert_lu(a, *f), _oblong
    ),
    "lu_solve": Routine(
        lambda a, b: dl.lu_solve((a, _last_rows_first(a)), b),
        _solves(_from_lu),
        _positive,
        solves=True,
    ),
    "qr": Routine(lambda a, b: dl.qr(a), lambda a, b, qr: checks.assert_qr(a, *qr), _oblong),
    "lstsq": Routine(
        lambda a, b: dl.lstsq(a, b)[0],
        _like(lambda a, b: np.linalg.lstsq(a, b)[0]),
        _oblong,
        solves=True,
    ),
    "pinv": Routine(lambda a, b: dl.pinv(a), _like(lambda a, b: np.linalg.pinv(a)), _oblong),
    "eigh": Routine(lambda a, b: dl.eigh(a), _check_eigh, _indefinite),
    "eigvalsh": Routine(
        lambda a, b: dl.eigvalsh(a), _like(lambda a, b: np.linalg.eigvalsh(a)), _indefinite
    ),
    "svd": Routine(
        lambda a, b: dl.svd(a, False), lambda a, b, usv: checks.assert_svd(a, *usv), _oblong
    ),
    "svdvals": Routine(
        lambda a, b: dl.svdvals(a), _like(lambda a, b: np.linalg.svdvals(a)), _oblong
    ),
    "polar": Routine(lambda a, b: dl.polar(a), _like(lambda a, b: scipy.linalg.polar(a)), _oblong),
    "funmh": Routine(
        lambda a, b: dl.funmh(a, jnp.exp), _like(lambda a, b: scipy.linalg.expm(a)), _indefinite
    ),
    "inverse_root": Routine(
        lambda a, b: dl.inverse_root(a, 2),
        _like(lambda a, b: np.linalg.inv(scipy.linalg.sqrtm(a))),
        _positive,
    ),
    "hessenberg": Routine(
        lambda a, b: dl.hessenberg(a, calc_q=True),
        lambda a, b, hq: checks.assert_hessenberg(a, *hq),
        _square,
    ),
    "schur": Routine(
        lambda a, b: dl.schur(a), lambda a, b, tz: checks.assert_schur(a, *tz), _square
    ),
    "eig": Routine(lambda a, b: dl.eig(a), _check_eig, _square),
    "eigvals": Routine(lambda a, b: dl.eigvals(a), _check_eigenvalues, _square),
    "expm": Routine(lambda a, b: dl.expm(a), _like(lambda a, b: scipy.linalg.expm(a)), _square),
    "sqrtm": Routine(lambda a, b: dl.sqrtm(a), _like(lambda a, b: scipy.linalg.sqrtm(a)), _disc),
    "logm": Routine(lambda a, b: dl.logm(a), _like(lambda a, b: scipy.linalg.logm(a)), _disc),
    "solve_sylvester": Routine(
        lambda a, b: dl.solve_sylvester(a, np.tri(b.shape[-1], dtype=b.dtype), b),
        _like(lambda a, b: scipy.linalg.solve_sylvester(a, np.tri(b.shape[1], dtype=complex), b)),
        _disc,
    ),
    "solve_continuous_lyapunov": Routine(
        lambda a, b: dl.solve_continuous_lyapunov(a, _outer(b)),
        _like(lambda a, b: scipy.linalg.solve_continuous_lyapunov(a, _outer(b))),
        _disc,
    ),
    "solve_discrete_lyapunov": Routine(
        lambda a, b: dl.solve_discrete_lyapunov(a, _outer(b)),
        _like(lambda a, b: scipy.linalg.solve_discrete_lyapunov(a, _outer(b))),
        _disc,
    ),
    "qr pivoting": Routine(
        lambda a, b: dl.qr(a, pivoting=True),
        lambda a, b, qrp: checks.assert_qr(a[:, qrp[2]], *qrp[:2]),
        _oblong,
    ),
    "cond": Routine(lambda a, b: dl.cond(a, 1), _like(lambda a, b: np.linalg.cond(a, 1)), _square),
    "matrix_rank": Routine(
        lambda a, b: dl.matrix_rank(a), _like(lambda a, b: min(a.shape)), _oblong
    ),
    "gaussian_logpdf": Routine(
        lambda a, b: dl.gaussian_logpdf(b.sum(-1), 0, a), _logpdf, _positive
    ),
}
