"""Unitary matrices as LAPACK packs them, in reflectors. Only stock JAX's primitives ask for these.

Like those primitives, they have no derivative.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._algorithms import householder
from .._layout import Matrix
from .._plan import Algorithm, Planner, Problem, Shape, Traits
from .hessenberg import Hessenberg
from .lowering import Site
from .masks import diagonal, offsets, shifted
from .qr import QR
from .rearrange import Adjoint
from .routine import Routine, Typed, Value


class Packed(NamedTuple):
    form: Value  # with the reflectors below its subdiagonal
    tau: Value


class PackedHessenberg(Routine[Packed]):
    """The reflectors are those of Q's own QR factorization, whose R is a diagonal of signs."""

    name = "packed_hessenberg"

    def results(self, a: Any) -> Packed:
        return Packed(Typed(a.shape[-2:], a.dtype, like=0), Typed((a.shape[-1] - 1,), a.dtype))

    def compute(self, site: Site, a: jax.Array) -> Packed:
        h, q, _ = Hessenberg().compute(site, a)
        _, _, transposed, tau = QR("raw").compute(site, q)
        stored = site.run(Adjoint(), transposed).conj()
        # Q's first column is the identity's, so its reflector is left out, with its sign.
        signs = jnp.where(jnp.arange(a.shape[-1]) > 0, jnp.sign(diagonal(stored).real), 1)
        h *= signs[..., None] * signs[..., None, :]
        return Packed(jnp.where(offsets(h) < -1, shifted(stored, -1, -1), h), tau[..., 1:])


class HouseholderProduct(Routine[Value]):
    """From the reflectors and a column of their scalars, as many columns of Q."""

    name = "householder_product"

    def results(self, a: Any, tau: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, (0, 1), like=0)

    def traits(self, problem: Problem) -> Traits:
        return Traits("several", calls_lapack=True)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        orgqr = plan.step("orgqr", "Householder", lax.linalg.householder_product, "jaxlib")
        return lambda a, tau: orgqr(a, tau[..., 0])

    def distributed(self, plan: Planner, a: Shape, _: Shape) -> Algorithm:
        orgqr, tiling = plan.step("orgqr", "Householder", householder.form_q), plan.tiling

        def run(stored: Matrix, tau: Matrix) -> Matrix:
            return tiling.leave(orgqr(tiling.enter(stored), tau.local[:, 0], a[1], plan.kernels))

        return run
