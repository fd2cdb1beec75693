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
from .._jax.buffers import after
from .._jax.fusion import reduce_at_once, squared_norm, total
from .._jax.shardings import alike
from .._kernels import scaling
from .._kernels.failures import nan_where
from .._plan import Algorithm, Planner, Problem, Shape, Traits, methods, windows
from .._providers import local
from . import balance, eig_slopes, schur_forms
from .eig_check import reflected, spoiled
from .lowering import Computation, Site, zeros
from .masks import diagonal, indices, shifted
from .matmul import Matmul
from .rearrange import adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value
from .schur import Schur, complex_type, large_first


class Eigenpairs(NamedTuple):
    """All NaN after a failure."""

    values: Value
    left: Value = None
    right: Value = None


class _LeftVectors(Computation[Value]):
    def results(self, t: Any, level: Any) -> Typed:
        return Typed(t.shape[-2:], t.dtype, like=0)

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        """It has no local form, since jaxlib's `eig` finds its own vectors."""
        return methods.ON_DEVICE

    def distributed(self, plan: Planner, t: Shape, _: Shape) -> Algorithm:
        size = windows.tile(plan.placement, t[0], on_gpu=128)
        trevc = functools.partial(eigenvectors.left, size=size, kernels=plan.native("eig"))
        return plan.step("trevc", "substitution", trevc)


def _negligible(a: jax.Array) -> jax.Array:
    """What can only be rounding in its Schur form.

    A small row, column or diagonal entry can have eigenvalues that are right far below the norm's.
    """
    sizes, eps = scaling.magnitudes(a), jnp.finfo(a.dtype).eps
    scales = jnp.stack([total(sizes, -1), total(sizes, -2), diagonal(sizes)], -2)
    norm, smallest = reduce_at_once(
        (-2, -1), (lax.max, scales, 0), (lax.min, jnp.where(scales > 0, scales, jnp.inf), jnp.inf)
    )
    return jnp.minimum(4 * eps * norm, eps ** (2 / 3) * smallest)[..., None, None]


def _normalized(v: jax.Array) -> jax.Array:
    leads = indices(v)[0] == jnp.argmax(abs(v), -2, keepdims=True)
    v = jnp.where(leads, 1, v * (1 / total(jnp.where(leads, v, 0), -2))[..., None, :])
    return v * lax.rsqrt(squared_norm(v, -2))[..., None, :]


def _in_pairs(v: jax.Array, values: jax.Array) -> jax.Array:
    """A real matrix's vectors are real, or come in conjugate pairs."""
    side = values.imag[..., None, :]
    return jnp.where(side < 0, shifted(v, 1, -1).conj(), jnp.where(side == 0, v.real, v))


@dataclasses.dataclass(frozen=True)
class Eig(Routine[Eigenpairs]):
    name = "eig"
    left: bool = False
    right: bool = False
    # The part of the vectors' digits that balancing may cost. It keeps small eigenvalues accurate.
    loss: float = 1 / 3

    def results(self, a: Any) -> Eigenpairs:
        square = Typed(a.shape[-2:], complex_type(a.dtype), like=0)
        sides = (square if wanted else None for wanted in (self.left, self.right))
        return Eigenpairs(Typed(a.shape[-1:], square.dtype), *sides)

    def traits(self, problem: Problem) -> Traits:
        return Traits(calls_lapack=True)

    def gain_alone(self, problem: Problem) -> str | None:
        """cuSOLVER has no left vectors."""
        return methods.ON_DEVICE if self.left and windows.windows_pay(problem) else None

    def compute(self, site: Site, a: jax.Array) -> Eigenpairs:
        if a.size == 0:
            return zeros(self.results(a), a)
        if not (self.left or self.right):
            return self._balanced(site, a)

        def attempt(state: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, jax.Array, jax.Array]:
            _, hidden, count = state
            b = after(a, hidden)
            w, *found = self._balanced(site, reflected(reflected(b, hidden, -2), hidden, -1))

            def finished(v: jax.Array) -> jax.Array:
                v = _normalized(reflected(v, hidden, -2))
                return v if jnp.iscomplexobj(a) else _in_pairs(v, w)

            u, v = (x if x is None else finished(x) for x in found)
            b, bad = after(b, u, v), jnp.zeros_like(hidden)
            bad |= False if u is None else spoiled(b.mT, w, u.conj(), self.loss)
            bad |= False if v is None else spoiled(b, w, v, self.loss)
            return Eigenpairs(w, u, v), bad, count + 1

        start = zeros(self.results(a), a), jnp.zeros(a.shape[:-2], bool), jnp.int32(0)
        return lax.while_loop(lambda x: x[2] < 1 + x[1].any(), attempt, start)[0]

    def _balanced(self, site: Site, a: jax.Array) -> Eigenpairs:
        """With vectors of any length."""
        if site.place(self, a).engine == "local":
            return site.run(self, a)
        d = balance.scales(a)
        b, scale = scaling.normalized(balance.scaled(a, d))
        t, z, band = site.run(Schur(self.left or self.right, banded=True, by_size=True), b)
        values, left, right = schur_forms.eigenvalues(band), None, None
        failed, level = jnp.isnan(scale), _negligible(b)
        if z is not None:
            t, z = schur_forms.triangular(t, z, band, level[..., 0])
        if self.left:
            y = site.run(_LeftVectors(), t, level)
            left = nan_where(failed, Matmul((False, True)).compute(site, z, y) / d[..., None])
        if self.right:
            y = site.run(_LeftVectors(), schur_forms.mirrored(site, t), level)
            v = Matmul((False, True)).compute(site, z, jnp.flip(y, (-2, -1)))
            right = nan_where(failed, v * d[..., None])
        return Eigenpairs(values * scale[..., None], left, right)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        geev = plan.step("geev", "QR iteration", lax.linalg.eig, "jaxlib")

        def run(a: jax.Array) -> Eigenpairs:
            a, good = scaling.finite(a)
            a, back = large_first(a)
            values, *found = geev(
                a, compute_left_eigenvectors=self.left, compute_right_eigenvectors=self.right
            )
            vectors = [nan_where(~good, local.permute(v, back)) for v in found]
            return Eigenpairs(nan_where(~good, values), *(vectors * 2)[:2])

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Eigenpairs, Eigenpairs]:
        loss = self.loss if self.left or self.right else 2 / 3
        values, left, right = Eig(True, True, loss)(*primals)
        a, da = (alike(x.astype(right.dtype), right) for x in (*primals, *tangents))
        shown, dw, dright = eig_slopes.slopes(a, da, values, left, right, vectors=self.right)
        dleft = None
        if self.left:  # These are the right vectors of the adjoint.
            flipped = adjoint(a), adjoint(da), values.conj(), right, left
            dleft = eig_slopes.slopes(*flipped, vectors=True)[2]
        found = Eigenpairs(shown, left if self.left else None, right if self.right else None)
        return found, Eigenpairs(dw, dleft, dright)
