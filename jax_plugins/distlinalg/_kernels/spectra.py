"""The SVD and eigenproblems of whole matrices by a library's drivers, with a second in reserve.

Divide and conquer does not converge on some finite matrices, such as glued bidiagonal ones, and
which they are depends on the machine's rounding. A matrix that fails goes to another method.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax.linalg import SvdAlgorithm

from .._jax.buffers import after
from . import scaling
from .interface import dot

# Takes matrices with one batch shape, and gives a flag for each that failed, and then its results.
type Method = Callable[..., Sequence[jax.Array]]
# Takes a method, its operands and another method's results, and gives those without the flags.
type Retry = Callable[[Method, Sequence[jax.Array], Sequence[jax.Array]], Sequence[jax.Array]]

# Up to this order LAPACK does not divide a matrix. It uses the QR iteration, which keeps the
# relative accuracy of small values and of their vectors.
UNDIVIDED_ORDER = 25
_LARGEST_JACOBI = 1024  # up to this order, JAX's default SVD on a GPU is Jacobi's

# The singular values alone; with the leading vectors or all of them; or with the polar factor.
type Job = Literal["values", "reduced", "full", "polar"]


class SVD(NamedTuple):
    s: Any  # NaN on failure. With the polar factor, it tells of nothing else.
    u: Any = None  # or the polar factor
    vh: Any = None

    def between(self, subset: tuple[int, int] | None) -> "SVD":
        if subset is None:
            return self
        lo, hi = subset
        return SVD(self.s[..., lo:hi], self.u[..., lo:hi], self.vh[..., lo:hi, :])


def retry_each(
    method: Method, operands: Sequence[jax.Array], first: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    """A loop over the matrices that failed, for a batch that lies on one device."""
    batch = first[0].shape
    if not batch and all(x.ndim < 2 for x in first):
        # For values alone XLA needs less memory with a branch, and otherwise with the loop.
        return lax.cond(first[0], lambda: list(method(*operands)[1:]), lambda: list(first[1:]))

    def redo(state: list[jax.Array]) -> list[jax.Array]:
        failed = state[0]
        at = jnp.unravel_index(failed.argmax(), batch) if batch else ()
        new = [jnp.bool_(False), *method(*after([x[at] for x in operands], failed))[1:]]
        if not batch:  # A scatter's empty index would enter shard_map, which crashes XLA:GPU.
            return new
        return [x.at[at].set(y) for x, y in zip(state, new, strict=True)]

    return lax.while_loop(lambda state: state[0].any(), redo, list(first))[1:]


def retry_masked(
    method: Method, operands: Sequence[jax.Array], first: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    """For a batch whose sharding is not known, where a loop's condition would take a collective.

    The method runs on the whole batch, with zeros for what did not fail. LAPACK is quick on those.
    """
    (failed, *old), (a, *rest) = first, operands

    def where_failed(x: jax.Array, y: Any) -> jax.Array:
        return jnp.where(jnp.expand_dims(failed, range(failed.ndim, x.ndim)), x, y)

    return list(map(where_failed, method(where_failed(a, 0), *rest)[1:], old))


def _gesvdp(a: jax.Array) -> Any:
    """For one square matrix on a GPU. This routine perturbs a nearly singular one, so check it."""
    u, s, vh = lax.linalg.svd(a, algorithm=SvdAlgorithm.POLAR)
    identity = jnp.eye(len(a), dtype=a.dtype)
    errors = [(dot(u * s, vh) - a) / s[0], *(dot(x, x.conj().T) - identity for x in (u, vh))]
    bound = max(len(a), 32) * jnp.finfo(a.dtype).eps
    sound = jnp.linalg.norm(jnp.stack(errors), axis=1).max() <= bound
    return lax.cond(sound, lambda: (u, s, vh), lambda: tuple(jnp.linalg.svd(a)))


def _second_svd(a: jax.Array, platform: str, **modes: Any) -> Any:
    if platform == "cuda" and max(a.shape[-2:]) > _LARGEST_JACOBI:
        return lax.linalg.svd(a, algorithm=SvdAlgorithm.JACOBI, **modes)
    if platform in ("cpu", "cuda"):
        return lax.linalg.svd(a, algorithm=SvdAlgorithm.QR, **modes)
    # Other platforms have one method. With the matrix reversed, it rounds differently.
    found = lax.linalg.svd(a[..., ::-1, ::-1], **modes)
    return (found[0][..., ::-1, :], found[1], found[2][..., ::-1]) if modes["compute_uv"] else found


def _orthonormalized(u: jax.Array) -> jax.Array:
    """A Newton-Schulz step. The SVD's factors are ten times less orthogonal than QDWH's result."""
    excess = dot(u.conj().mT, u) - jnp.eye(u.shape[-1], dtype=u.dtype)
    return u - dot(u, excess / 2)


def svd(
    a: jax.Array, *, job: Job, platform: str, gesvdp: bool = False, retry: Retry = retry_each
) -> SVD:
    """For at least as many rows as columns. With `gesvdp`, that routine of cuSOLVER comes first."""
    vectors, full = job != "values", job == "full"

    def solve(routine: Callable[..., Any], a: jax.Array) -> Sequence[jax.Array]:
        a, scale = scaling.normalized(a)
        found = routine(a, full_matrices=full, compute_uv=vectors)
        u, s, vh = found if vectors else (a, found, a)
        factors = [_orthonormalized(dot(u, vh))] if job == "polar" else [u, vh] * vectors
        return [jnp.isnan(s).any(-1), s * scale[..., None], *factors]

    first = solve((lambda a, **_: _gesvdp(a)) if gesvdp else jnp.linalg.svd, a)
    second = functools.partial(_second_svd, platform=platform)
    return SVD(*retry(functools.partial(solve, second), [a], first))


def syevd(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.linalg.eigh(a, symmetrize_input=False)


def eigh_by_svd(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For want of a second eigensolver: a positive-definite matrix's SVD is its eigensystem."""
    shift = 2 * abs(a).sum(-1).max(-1, keepdims=True)
    u, s, _ = jnp.linalg.svd(shift[..., None] * jnp.eye(a.shape[-1], dtype=a.dtype) - a)
    return shift - s, u


def eigh(a: jax.Array) -> Sequence[jax.Array]:
    """The eigenvalues and vectors of a batch of Hermitian matrices that lies on one device."""

    def solve(routine: Callable[..., Any], a: jax.Array) -> Sequence[jax.Array]:
        a, scale = scaling.normalized(a)
        w, v = routine(a)
        return [jnp.isnan(w).any(-1), w * scale[..., None], v]

    return retry_each(functools.partial(solve, eigh_by_svd), [a], solve(syevd, a))
