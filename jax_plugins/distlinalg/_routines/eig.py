"""Eigenvalues and eigenvectors of a general matrix.

Each vector has length 1, and its entry of largest modulus is real and positive.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import eigenvectors
from .._jax.fusion import total
from .._jax.shardings import alike, broadcast_like, per_column, per_row
from .._kernels import scaling
from .._kernels.failures import nan_where
from .._plan import Algorithm, Planner, Problem, Shape, Traits, windows
from . import balance, schur_forms
from .implicit import on_diagonal, quotient
from .lowering import Computation, Site
from .masks import indices, shifted
from .matmul import Matmul, matmul
from .rearrange import adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value
from .schur import Schur, complex_type
from .system import GeneralSystem


class Eigenpairs(NamedTuple):
    """All NaN after a failure."""

    values: Value
    left: Value = None
    right: Value = None


class _LeftVectors(Computation[Value]):
    def results(self, t: Any) -> Typed:
        return Typed(t.shape[-2:], t.dtype, like=0)

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def distributed(self, plan: Planner, t: Shape) -> Algorithm:
        size = windows.tile(plan.placement, t[0])
        trevc = functools.partial(eigenvectors.left, size=size, kernels=plan.native("eig"))
        return plan.step("trevc", "substitution", trevc)


def _normalized(v: jax.Array) -> jax.Array:
    leads = indices(v)[0] == jnp.argmax(abs(v), -2, keepdims=True)
    v = jnp.where(leads, 1, v * (1 / total(jnp.where(leads, v, 0), -2))[..., None, :])
    return v * lax.rsqrt(total((v * v.conj()).real, -2))[..., None, :]


def _in_pairs(v: jax.Array, values: jax.Array) -> jax.Array:
    """A real matrix's vectors are real, or come in conjugate pairs."""
    side = values.imag[..., None, :]
    return jnp.where(side < 0, shifted(v, 1, -1).conj(), jnp.where(side == 0, v.real, v))


@dataclasses.dataclass(frozen=True)
class Eig(Routine[Eigenpairs]):
    name = "eig"
    left: bool = False
    right: bool = False

    def results(self, a: Any) -> Eigenpairs:
        square = Typed(a.shape[-2:], complex_type(a.dtype), like=0)
        sides = (square if wanted else None for wanted in (self.left, self.right))
        return Eigenpairs(Typed(a.shape[-1:], square.dtype), *sides)

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def compute(self, site: Site, a: jax.Array) -> Eigenpairs:
        if a.size == 0 or site.place(self, a).engine == "local":
            return site.run(self, a)
        d = balance.scales(a)
        b, scale = scaling.normalized(balance.scaled(a, d))
        t, z, band = site.run(Schur(self.left or self.right, banded=True), b)
        values, left, right = schur_forms.eigenvalues(band), None, None

        def finished(v: jax.Array) -> jax.Array:
            v = v if jnp.iscomplexobj(a) else _in_pairs(_normalized(v), values)
            return nan_where(jnp.isnan(scale), _normalized(v))

        if z is not None:
            t, z = schur_forms.triangular(t, z, band)
        if self.left:
            y = site.run(_LeftVectors(), t)
            left = finished(Matmul((False, True)).compute(site, z, y) / d[..., None])
        if self.right:
            y = site.run(_LeftVectors(), schur_forms.mirrored(site, t))
            v = Matmul((False, True)).compute(site, z, jnp.flip(y, (-2, -1)))
            right = finished(v * d[..., None])
        return Eigenpairs(values * scale[..., None], left, right)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        geev = plan.step("geev", "QR iteration", lax.linalg.eig, "jaxlib")

        def run(a: jax.Array) -> Eigenpairs:
            a, good = scaling.finite(a)
            values, *found = geev(
                a, compute_left_eigenvectors=self.left, compute_right_eigenvectors=self.right
            )
            vectors = [nan_where(~good, _normalized(v)) for v in found] or [None]
            return Eigenpairs(nan_where(~good, values), vectors[0], vectors[-1])

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Eigenpairs, Eigenpairs]:
        values, left, right = Eig(self.left, True)(*primals)
        a, da = (alike(x.astype(right.dtype), right) for x in (*primals, *tangents))
        dw, dright = _slopes(a, da, values, right, vectors=self.right)
        dleft = None
        if self.left:  # These are the right vectors of the adjoint.
            dleft = _slopes(adjoint(a), adjoint(da), values.conj(), left, vectors=True)[1]
        found = Eigenpairs(values, left, right if self.right else None)
        return found, Eigenpairs(dw, dleft, dright)


def _repeats(a: jax.Array, w: jax.Array, v: jax.Array, dual: jax.Array) -> jax.Array:
    """Which pairs of eigenvalues are equal, as far as the residuals can tell."""
    a, w, v, dual = lax.stop_gradient((a, w, v, dual))
    vw = v * per_column(w, v)
    rounding = abs(matmul(a, v, like=v) - vw) + jnp.finfo(v.dtype).eps * abs(vw)
    errors = (abs(dual) * rounding).sum(-2)
    reach = 4 * jnp.minimum(per_row(errors, v), per_column(errors, v))
    return ~(abs(per_row(w, v) - per_column(w, v)) > reach) & ~on_diagonal(v)


def _slopes(
    a: jax.Array, da: jax.Array, w: jax.Array, v: jax.Array, *, vectors: bool
) -> tuple[jax.Array, jax.Array | None]:
    """With M = V^-1 dA V and dV = V C, dw = diag(M) and C(i, j) = M(i, j) / (w(j) - w(i))."""
    dual = GeneralSystem(inverse_adjoint=True)(v).inverse_adjoint
    moved, repeats = matmul(da, v, like=v), _repeats(a, w, v, dual)
    # A repeated value whose vectors nearly coincide lies in a Jordan block, and moves as a root.
    conditions = abs(lax.stop_gradient(dual)).max(-2, initial=0)
    defective = repeats.any(-2) & (conditions > jnp.finfo(v.dtype).eps ** -0.25)
    dw = (dual.conj() * moved).sum(-2)
    dw = broadcast_like(quotient(dw, jnp.ones_like(dw), defective), w)
    if not vectors:
        return dw, None
    m = jnp.where(on_diagonal(v), 0, matmul(dual, moved, like=v, adjoints=(True, False)))
    gaps = jnp.where(on_diagonal(v), 1, per_column(w, v) - per_row(w, v))
    dv = matmul(v, quotient(m, gaps, repeats), like=v)

    # What is added along each vector keeps its length, and its leading entry real.
    n = v.shape[-1]
    rows, size = per_row(jnp.arange(n), v), lax.stop_gradient(v.real)
    largest = size == per_column(size.max(-2, initial=0), v)
    leads = rows == per_column(jnp.where(largest, rows, n).min(-2, initial=n), v)
    turn, lead = (jnp.where(leads, x, 0).sum(-2) for x in (dv.imag, v.real))
    return dw, dv - v * per_column((v.conj() * dv).real.sum(-2) + 1j * (turn / lead), v)
