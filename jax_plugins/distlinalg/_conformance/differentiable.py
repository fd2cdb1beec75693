"""Functions to differentiate, also written with NumPy or SciPy, and free of arbitrary phases."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from .. import _api as dl
from .matrices import adjoint, positive, random, unitary


@dataclasses.dataclass
class Differentiable:
    ours: Callable
    reference: Callable
    point: np.ndarray
    every_engine: bool = False

    @property
    def direction(self) -> Any:
        return random(self.point.shape, self.point.dtype, seed=5)

    @staticmethod
    def _scalar(results: Any) -> Any:
        return sum(
            (y * random(y.shape, "complex128", 7)).real.sum() for y in jax.tree.leaves(results)
        )

    def loss(self, a: Any) -> Any:
        return self._scalar(self.ours(a))

    def _along(self, t: float) -> Any:
        return self._scalar(self.reference(self.point + t * self.direction))

    def slope(self, h: float = 1e-6) -> Any:
        return (self._along(h) - self._along(-h)) / (2 * h)

    def curvature(self, h: float = 1e-4) -> Any:
        return (self._along(h) - 2 * self._along(0) + self._along(-h)) / h**2


def _complex(m: int, n: int) -> Any:
    return random((m, n), "complex128")


def _mean(a: Any) -> Any:
    return (a + a.conj().T) / 2


def _eigen(w: Any, v: Any) -> Any:
    return w, (v * np.arange(1, len(w) + 1)) @ v.conj().T


def _leading(k: int, u: Any, s: Any, vh: Any) -> Any:
    return u[:, :k], s[:k], vh[:k]


def _singular(u: Any, s: Any, vh: Any) -> Any:
    return s, (u * np.arange(len(s))) @ vh, (u * np.arange(len(s))) @ u.conj().T


def _signed(q: Any, r: Any) -> Any:
    signs = r.diagonal().real / abs(r.diagonal().real)
    return q * signs, signs[:, None] * r


def _metric(a: Any) -> Any:
    return positive(8, condition=3) + _mean(1j * a) / 20


def _low_rank(a: Any) -> Any:
    return a[:, :3] @ a[:3]


def _lu_then_solve(module: Any, a: Any) -> Any:
    factors = module.lu_factor(a)
    return factors[0], module.lu_solve(factors, a[0], trans=2)


def _systems(module: Any, a: Any) -> Any:
    return module.solve(a, a.conj()[:, :3]), module.inv(a), module.slogdet(a)


def _least_squares(module: Any, a: Any) -> Any:
    x, residuals, _, s = module.lstsq(a[:, :-2], a[:, -2:])
    return (x, s) if a.shape[0] < a.shape[1] else (x, residuals, s)


def _schur(t: Any, z: Any) -> Any:
    """Free of the phases of Z's columns. On one device the order is SciPy's."""
    return (t * t.conj()).real, (z * z.conj()).real


def _gauged(w: Any, *sides: Any) -> Any:
    """Sums over the eigenvalues, of vectors whose largest entries are made positive."""
    lead = (v[abs(v).argmax(0), np.arange(len(w))] for v in sides)
    return [(w**3).sum(), *(v * (abs(x) / x) @ w for v, x in zip(sides, lead, strict=True))]


def _equations(module: Any, a: Any) -> Any:
    return (
        module.solve_sylvester(a, a[:4, :4] + 3 * np.eye(4), a[:, 2:6] ** 2),
        module.solve_discrete_lyapunov(a / 8, a.T),
    )


_REPEATED = unitary(8, 8, "complex128") * [1, 1, 1, 2, 2, 3, 4, 4]
_REPEATED_HERMITIAN = _REPEATED @ adjoint(unitary(8, 8, "complex128"))

_NORMS: tuple[Any, ...] = None, -2, 1, -1, np.inf, -np.inf, "fro", "nuc"

DIFFERENTIABLE = {
    "hessenberg": Differentiable(
        lambda a: dl.hessenberg(a, calc_q=True),
        lambda a: scipy.linalg.hessenberg(a, calc_q=True),
        _complex(12, 12),
        True,
    ),
    **{
        f"schur {dtype}": Differentiable(
            lambda a: _schur(*dl.schur(a)),
            lambda a: _schur(*scipy.linalg.schur(a)),
            random((6, 6), dtype),
        )
        for dtype in ("float64", "complex128")
    },
    "eig": Differentiable(
        lambda a: _gauged(*dl.eig(a, left=True)),
        lambda a: _gauged(*scipy.linalg.eig(a, left=True)),
        _complex(12, 12),
        True,
    ),
    "expm": Differentiable(dl.expm, scipy.linalg.expm, _complex(12, 12), True),
    "sqrtm, defective": Differentiable(
        dl.sqrtm, scipy.linalg.sqrtm, 2 * np.eye(12) + np.eye(12, k=-1), True
    ),
    "logm": Differentiable(dl.logm, scipy.linalg.logm, _complex(12, 12), True),
    "equations": Differentiable(
        lambda a: _equations(dl, a), lambda a: _equations(scipy.linalg, a), random((12, 12)), True
    ),
    "lyapunov": Differentiable(
        lambda a: dl.solve_continuous_lyapunov(a, a.T),
        lambda a: scipy.linalg.solve_continuous_lyapunov(a, a.T),
        _complex(6, 6) - 4 * np.eye(6),
    ),
    "pivoted qr": Differentiable(
        lambda a: _signed(*dl.qr(a, pivoting=True)[:2]),
        lambda a: _signed(*scipy.linalg.qr(a, mode="economic", pivoting=True)[:2]),
        _complex(8, 6),
    ),
    "cond": Differentiable(
        lambda a: [dl.cond(a, p) for p in _NORMS],
        lambda a: [np.linalg.cond(a, p) for p in _NORMS],
        _complex(5, 5),
    ),
    "generalized funmh": Differentiable(
        lambda a: dl.funmh(a, jnp.exp, b=_metric(a)),
        lambda a: np.linalg.solve(
            _metric(a), scipy.linalg.expm(_mean(a) @ np.linalg.inv(_metric(a)))
        ),
        _complex(8, 8),
    ),
    "systems": Differentiable(
        lambda a: _systems(dl, a), lambda a: _systems(np.linalg, a), _complex(12, 12), True
    ),
    "det": Differentiable(dl.det, np.linalg.det, random((5, 5))),
    "singular det": Differentiable(dl.det, np.linalg.det, _complex(8, 8) * np.arange(-3, 5), True),
    "lu": Differentiable(
        lambda a: _lu_then_solve(dl, a), lambda a: _lu_then_solve(scipy.linalg, a), _complex(8, 8)
    ),
    **{
        f"lu {m}x{n}": Differentiable(
            lambda a: dl.lu_factor(a)[0],
            lambda a: scipy.linalg.lu_factor(a)[0],
            _complex(m, n),
            m > n,
        )
        for m, n in [(12, 8), (5, 7)]
    },
    **{
        f"qr {m}x{n}": Differentiable(
            lambda a: _signed(*dl.qr(a)), lambda a: _signed(*np.linalg.qr(a)), _complex(m, n), True
        )
        for m, n in [(96, 4), (8, 12)]
    },
    "complete qr": Differentiable(
        lambda a: dl.qr(a, "complete"), lambda a: np.linalg.qr(a, "complete"), _complex(12, 4), True
    ),
    "eigh": Differentiable(
        lambda a: _eigen(*dl.eigh(a)), lambda a: _eigen(*np.linalg.eigh(_mean(a))), _complex(6, 6)
    ),
    "eigh of a triangle": Differentiable(
        lambda a: dl.eigvalsh(a, "U", symmetrize_input=False, subset_by_index=(1, 3)),
        lambda a: np.linalg.eigvalsh(a, "U")[1:3],
        _complex(6, 6),
    ),
    "generalized subset": Differentiable(
        lambda a: _eigen(*dl.eigh(a, b=_metric(a), subset_by_index=(2, 6))),
        lambda a: _eigen(*scipy.linalg.eigh(_mean(a), _metric(a), subset_by_index=(2, 5))),
        _complex(8, 8),
        True,
    ),
    "truncated svd": Differentiable(
        lambda a: _singular(*dl.svd(a, largest=3)),
        lambda a: _singular(*_leading(3, *np.linalg.svd(a))),
        _complex(6, 8),
    ),
    **{
        f"svd {m}x{n}": Differentiable(
            lambda a: _singular(*dl.svd(a, False)),
            lambda a: _singular(*np.linalg.svd(a, False)),
            _complex(m, n),
            m < n,
        )
        for m, n in [(7, 4), (4, 96)]
    },
    "polar": Differentiable(dl.polar, scipy.linalg.polar, _complex(96, 4), True),
    "wide polar": Differentiable(
        lambda a: dl.polar(a, "left"), lambda a: scipy.linalg.polar(a, "left"), _complex(4, 6)
    ),
    "polar, repeated": Differentiable(dl.polar, scipy.linalg.polar, _REPEATED),
    "pinv, repeated": Differentiable(dl.pinv, np.linalg.pinv, _REPEATED[:, :5]),
    "pinv, low rank": Differentiable(
        lambda a: dl.pinv(_low_rank(a)),
        lambda a: np.linalg.pinv(_low_rank(a), 1e-10),
        _complex(5, 7),
    ),
    **{
        f"lstsq {m}x{n}": Differentiable(
            lambda a: _least_squares(dl, a),
            lambda a: _least_squares(np.linalg, a),
            _complex(m, n),
            m > n,
        )
        for m, n in [(96, 6), (4, 9)]
    },
    "funmh with a closure": Differentiable(
        lambda a: dl.funmh(a, lambda w: jnp.exp(1j * a[0, 1].real * w)),
        lambda a: scipy.linalg.expm(1j * a[0, 1].real * _mean(a)),
        _complex(6, 6),
    ),
    "funmh, repeated": Differentiable(
        lambda a: dl.funmh(a, jnp.sin),
        lambda a: scipy.linalg.sinm(_mean(a)),
        _REPEATED_HERMITIAN - np.eye(8),
        True,
    ),
    "inverse_root, repeated": Differentiable(
        lambda a: dl.inverse_root(a, 3, ridge=0.1),
        lambda a: scipy.linalg.fractional_matrix_power(_mean(a) + np.eye(8) / 10, -1 / 3),
        _REPEATED_HERMITIAN,
    ),
}
