"""Whole matrices, each on one device, with the batch split wherever XLA finds it.

The routines are jaxlib's, or the extension's batch-partitionable handlers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from .._jax.batched import batched_call
from .._jax.buffers import materialized, read_first
from .._jax.resharding import Axes
from .._kernels import scaling, spectra
from .._kernels.failures import nan_where
from .._kernels.portable import upper_cholesky
from . import huge_pivots

# Takes a, a Cholesky factor of b or None, the subset and whether to find vectors.
type Eigensolver = Callable[[jax.Array, jax.Array | None, tuple[int, int], bool], Any]


def adjoint(a: jax.Array) -> jax.Array:
    return a.conj().mT


def hermitian(a: jax.Array, read: str) -> jax.Array:
    if read == "both":
        # With one constant for both, XLA:GPU would store a / 2, and take two passes.
        return a / 2 + adjoint(a) * materialized(jnp.asarray(0.5, a.real.dtype))
    strict = jnp.triu(a, 1) if read == "upper" else jnp.tril(a, -1)
    return strict + adjoint(strict) + jnp.triu(jnp.tril(a.real))


def as_upper(a: jax.Array, read: str) -> jax.Array:
    """A matrix whose upper triangle is that of `hermitian(a, read)`."""
    return a if read == "upper" else adjoint(a) if read == "lower" else hermitian(a, read)


def identity(a: jax.Array) -> jax.Array:
    return jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)


def permute(a: jax.Array, order: jax.Array) -> jax.Array:
    return jnp.take_along_axis(a, order[..., None], axis=-2, mode="clip")


def trsm(t: jax.Array, b: jax.Array, *, lower: bool, adjoint: bool, unit: bool) -> jax.Array:
    flips = {"transpose_a": adjoint, "conjugate_a": adjoint}
    solve: Callable[..., jax.Array] = functools.partial(
        lax.linalg.triangular_solve, left_side=True, lower=lower, unit_diagonal=unit, **flips
    )
    if unit:
        return solve(t, b)
    on_cpu = functools.partial(huge_pivots.substitute, solve, adjoint=adjoint)
    return lax.platform_dependent(t, b, cpu=on_cpu, default=solve)


def getrf(a: jax.Array) -> Sequence[jax.Array]:
    """The factors, the pivots, the rows' order, and U's diagonal, NaN if a is not finite."""
    a, finite = scaling.finite(a)
    factors, pivots, order = lax.platform_dependent(
        a, cpu=huge_pivots.lu, default=lambda a: tuple(lax.linalg.lu(a))
    )
    return (
        factors,
        pivots,
        order,
        jnp.where(finite[..., None], factors.diagonal(0, -2, -1), jnp.nan),
    )


def posv(a: jax.Array, rows: jax.Array, *, peers: int) -> Sequence[jax.Array]:
    """U, rows A^-1, log det A and info, from a's upper triangle. LAPACK sees rows as columns."""
    scalars = [((), jnp.finfo(a.dtype).dtype), ((), jnp.int32)]
    return batched_call("posv", [a, rows], scalars, overwrites=2, peers=peers)


def small_inverse(a: jax.Array) -> jax.Array:
    """On a GPU, in double precision, up to order 64. NaN unless a is positive definite."""
    return batched_call("small_inverse", [a], [], overwrites=1, peers=1)[0]


def portable_posv(a: jax.Array, rows: jax.Array) -> Sequence[jax.Array]:
    u, info = jnp.vectorize(upper_cholesky, signature="(n,n)->(n,n),()")(a)
    for flip in (False, True):
        rows = lax.linalg.triangular_solve(u, rows, transpose_a=flip, conjugate_a=flip)
    return [u, rows, 2 * jnp.log(u.diagonal(0, -2, -1).real).sum(-1), info]


def hegvx(
    a: jax.Array, u: jax.Array | None, subset: tuple[int, int], vectors: bool, *, peers: int
) -> Any:
    count, real = subset[1] - subset[0], jnp.finfo(a.dtype).dtype
    types = [((count,), real), ((count * vectors, a.shape[-1]), a.dtype), ((), jnp.int32)]
    operands = [a, a[..., :0, :] if u is None else u]
    _, w, xh, failed = batched_call(
        "hegvx", operands, types, overwrites=1, first=subset[0], peers=peers
    )
    return nan_where(failed != 0, w), adjoint(xh)


def unless_lost(solver: Eigensolver, a: jax.Array, *others: Any) -> Any:
    """`hegvx`, with NaN for the values if a row is far below the largest.

    LAPACK's bisection scales the matrix, and finds the ends of a range, by the norm of the whole.
    `syevd` treats each block by itself.
    """
    rows = scaling.magnitudes(a).max(-1)
    floor = rows.max(-1, keepdims=True) * jnp.finfo(a.dtype).eps ** 0.5
    a, lost = read_first(a, ((rows > 0) & (rows < floor)).any(-1))
    w, x = solver(a, *others)
    return nan_where(lost, w), x


def by_reduction(
    routine: Any, a: jax.Array, u: jax.Array | None, subset: tuple[int, int], vectors: bool
) -> Any:
    """The same as `hegvx`, by a routine for the whole spectrum of a standard problem."""

    def divide(x: jax.Array, adjoint: bool) -> jax.Array:
        return x if u is None else trsm(u, x, lower=False, adjoint=adjoint, unit=False)

    w, x = routine(a if u is None else divide(adjoint(divide(a, True)), True))
    return w[..., slice(*subset)], divide(x[..., slice(*subset)], False) if vectors else None


def eigenpairs(
    solver: Eigensolver,
    read: str,
    subset: tuple[int, int],
    vectors: bool,
    a: jax.Array,
    u: jax.Array | None = None,
) -> list[jax.Array]:
    """A `spectra.Method` for A v = w U^H U v."""
    a, d = hermitian(a, read), jnp.ones((), jnp.finfo(a.dtype).dtype)
    if u is not None:
        # With U's columns of size 1, A has about the size of U^-H A U^-1.
        across = 1 / scaling.power_of_two(scaling.magnitudes(u).max(-2, keepdims=True))
        a, u, d = a * across * across.mT, u * across, across.mT
    a, scale = scaling.normalized(a)
    w, x = solver(a, u, subset, vectors)
    return [jnp.isnan(w).any(-1), w * scale[..., None], *([x * d] if vectors else [])]


def retry_in_shards(
    batch_axes: tuple[Axes, ...],
    method: spectra.Method,
    operands: Sequence[jax.Array],
    first: Sequence[jax.Array],
) -> Sequence[jax.Array]:
    """A `spectra.Retry` in which each device tries its own failures, and tells no other of them."""
    mesh, spec = jax.sharding.get_abstract_mesh(), PartitionSpec(*(x or None for x in batch_axes))
    return jax.shard_map(
        functools.partial(spectra.retry_each, method),
        in_specs=spec,
        out_specs=spec,
        axis_names={name for name in mesh.axis_names if name not in mesh.manual_axes},
        check_vma=False,
    )(operands, first)
