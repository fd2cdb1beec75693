"""The `local` engine: each matrix on one device, with the batch split wherever XLA finds it."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from .batched import batched_call
from .kernels.portable import upper_cholesky


def _adjoint(a: jax.Array) -> jax.Array:
    return a.conj().mT


def _portable_posv(a: jax.Array, rows: jax.Array) -> list[jax.Array]:
    u, info = jnp.vectorize(upper_cholesky, signature="(n,n)->(n,n),()")(a)
    for adjoint in (False, True):
        rows = lax.linalg.triangular_solve(u, rows, transpose_a=adjoint, conjugate_a=adjoint)
    return [u, rows, 2 * jnp.log(u.diagonal(0, -2, -1).real).sum(-1), info]


def _native_posv(a: jax.Array, rows: jax.Array, peers: int) -> list[jax.Array]:
    scalars = [jax.ShapeDtypeStruct(a.shape[:-2], t) for t in (jnp.finfo(a.dtype).dtype, "int32")]
    return list(batched_call("posv", [a, rows], scalars, peers))


@dataclasses.dataclass(frozen=True)
class LocalEngine:
    """Works on whole batches. `Engine` describes the operations."""

    native: bool
    peers: int  # how many devices of this process share its cores

    def cholesky(
        self, a: jax.Array, b: jax.Array | None = None, *, read: str, wants: tuple[str, ...]
    ) -> list[jax.Array]:
        if read != "upper":
            a = _adjoint(a) if read == "lower" else a / 2 + _adjoint(a) / 2
        # The right-hand sides go as rows, which LAPACK sees as columns.
        rows = a[..., :0, :] if b is None else _adjoint(b)
        k = rows.shape[-2]
        if "inverse" in wants:
            identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
            rows = jnp.concatenate([rows, identity], axis=-2)
        u, rows, logdet, info = (
            _native_posv(a, rows, self.peers) if self.native else _portable_posv(a, rows)
        )
        results = {
            "upper": u,
            "lower": _adjoint(u),
            "solution": _adjoint(rows[..., :k, :]),
            "inverse": rows[..., k:, :],
            "logdet": logdet,
            "info": info,
        }
        return [results[name] for name in wants]

    def substitute(
        self, t: jax.Array, b: jax.Array, *, lower: bool, adjoints: tuple[bool, ...], unit: bool
    ) -> list[jax.Array]:
        for adjoint in adjoints:
            b = lax.linalg.triangular_solve(
                t,
                b,
                left_side=True,
                lower=lower,
                transpose_a=adjoint,
                conjugate_a=adjoint,
                unit_diagonal=unit,
            )
        return [b]

    def multiply(
        self, a: jax.Array, b: jax.Array, *, adjoints: tuple[bool, bool]
    ) -> list[jax.Array]:
        a, b = (_adjoint(x) if adjoint else x for x, adjoint in zip((a, b), adjoints, strict=True))
        return [jnp.matmul(a, b, precision=lax.Precision.HIGHEST)]

    def adjoint(self, a: jax.Array) -> list[jax.Array]:
        return [_adjoint(a)]
