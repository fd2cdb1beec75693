"""Factors that are kept, to solve with again and again."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from .._jax import private
from .._jax.shardings import mesh_of
from .._kernels.scaling import power_of_two
from .._plan.kept import KeptLayout
from .._routines.factorize import Factorize, Kept, layout_for
from .._routines.reuse import Invert, LargestColumn, Slogdet, Solve
from .arguments import align, as_system, compiled, promote, require_choice, require_square
from .placement import OutSharding, placed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factorization:
    """The LU or Cholesky factors of a square matrix or a batch, from `factorize` or `load`.

    It is a pytree, whose arrays stay in tiles on the mesh. Pass it to `jit` as an argument. Each
    array begins with the batch dimensions, and all else about them is private: to keep the factors
    beyond a program, use `save`.

    Examples:
      >>> factors = dl.factorize(dl.shard(np.diag([2.0, 4.0]), dl.make_mesh()))
      >>> step = jax.jit(lambda factors, x: factors.solve(x))
      >>> print(step(factors, step(factors, np.ones(2))))
      [0.25   0.0625]
    """

    _kept: Kept
    _layout: KeptLayout = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        kept, n = self._kept, self._layout.order
        if not (isinstance(kept, Kept) and hasattr(kept.tiles, "dtype")):
            return f"Factorization({kept})"  # JAX may put anything in a pytree.
        shape = [*kept.tiles.shape[:-2], n, n]
        return f"Factorization({kept.tiles.dtype}{shape}, assume_a={kept.assume_a!r})"

    @property
    def info(self) -> jax.Array:
        """An int32 for each matrix, which is 0 if it was factored.

        Otherwise it is the position, from 1, of a zero pivot or of the first leading minor that is
        not positive. NaN or Inf in the matrix make it positive too.

        Examples:
          >>> print(dl.factorize(np.diag([4.0, 1.0, -1.0]), assume_a="pos").info)
          3
        """
        return self._kept.info

    def solve(self, b: ArrayLike, *, trans: int = 0, out_sharding: OutSharding = None) -> jax.Array:
        """Solves op(a) x = b. The factors stay where they are, whatever options are in force.

        Args:
          b: shape (n,) or (..., n, k). Batch dimensions broadcast with those of `a`. A wider dtype
            than the factors' costs a converted copy of them, and gains no accuracy.
          trans: 0, 1 or 2, for op(a) = a, its transpose or its adjoint.
          out_sharding: a `PartitionSpec` or `NamedSharding` for x.

        Returns:
          x, sharded like `b`. It is all NaN where `info` is positive, and NaN in each column in
          which `b` is not finite.

        Raises:
          ValueError: if `b` has the wrong shape, or lies on another mesh than the factors.

        Examples:
          >>> factors = dl.factorize(np.array([[2.0, 2.0], [0.0, 4.0]]))
          >>> print(factors.solve(np.array([6.0, 8.0])))
          [1. 2.]
          >>> print(factors.solve(np.array([2.0, 10.0]), trans=1))
          [1. 2.]
        """
        require_choice("solve", "trans", trans, (0, 1, 2))
        require_usable("solve", self, b)
        return _solve(self._kept, b, self._layout, trans, out_sharding)

    def slogdet(self) -> Any:
        """The determinant, which `factorize` has already found. Its derivative takes an inverse.

        Returns:
          `(sign, logabsdet)`, as `jnp.linalg.slogdet`. They are 0 and -inf after a zero pivot in
          LU, and NaN after any other failure.

        Examples:
          >>> sign, logabsdet = dl.factorize(np.diag([2.0, -4.0])).slogdet()
          >>> print(sign, f"{np.exp(logabsdet):.1f}")
          -1.0 8.0
        """
        require_usable("slogdet", self)
        return _slogdet(self._kept, self._layout)

    def inv(self, *, out_sharding: OutSharding = None) -> jax.Array:
        """The inverse. To multiply by it, `solve` is faster and more accurate.

        Args:
          out_sharding: a `PartitionSpec` or `NamedSharding` for the inverse.

        Returns:
          Shape (..., n, n), sharded on Explicit axes as `a` was, and on Auto axes as by `shard`. It
          is all NaN where `info` is positive.

        Examples:
          >>> print(dl.factorize(np.diag([2.0, 4.0])).inv().diagonal())
          [0.5  0.25]
        """
        require_usable("inv", self)
        return _inv(self._kept, self._layout, out_sharding)

    def rcond(self) -> jax.Array:
        """Estimates 1 / (|a| |a^-1|) in the 1-norm, as LAPACK's `gecon` and `pocon`.

        It takes up to nine solves, and usually five. But for rounding, the estimate is never below
        the true value. Its derivative is that of the estimate.

        Returns:
          A real number for each matrix. It is 0 after a zero pivot in LU, or if a solve overflows.
          It is NaN after any other failure, or if the norm of `a` overflows.

        Examples:
          >>> print(dl.factorize(np.diag([1.0, 8.0])).rcond())
          0.125
        """
        require_usable("rcond", self)
        return _rcond(self._kept, self._layout)


def factorize(a: ArrayLike, *, assume_a: str = "gen") -> Factorization:
    """Factors a matrix once, for any number of solves.

    The factors take about one shard on each device, at any order. Derivatives reach `a` through
    every method of the result, and are those of a general matrix, as for `solve`.

    Args:
      a: shape (..., n, n). The factors go on its mesh, or on that of `jax.set_mesh`. Those of
        a half-precision matrix are float32, and so are the results of their methods.
      assume_a: "gen" for LU with row pivoting, or "pos" for Cholesky on a Hermitian
        positive-definite matrix, of which both triangles are given.

    Returns:
      A `Factorization`. If a matrix cannot be factored, its `info` is positive and its solutions
      are NaN.

    Raises:
      ValueError: if `a` is not square, or `assume_a` is not valid.

    Examples:
      >>> a = dl.shard(np.diag([4.0, 16.0]), dl.make_mesh())
      >>> factors = dl.factorize(a, assume_a="pos")
      >>> print(factors.solve(np.array([4.0, 32.0])), factors.info)
      [1. 2.] 0
    """
    require_choice("factorize", "assume_a", assume_a, ("gen", "pos"))
    (a,) = promote("factorize", a)
    require_square("factorize", "a matrix", a)
    layout = layout_for(jax.typeof(a), assume_a)
    return Factorization(_factorize(a, layout, assume_a == "pos"), layout)


def require_usable(function: str, factors: Factorization, b: Any = None) -> None:
    """Raises unless its arrays are as they were made, on the same mesh as any b."""
    tiles, layout = factors._kept.tiles, factors._layout
    if tiles.shape != (*factors.info.shape, *layout.shape):
        raise ValueError(
            f"{function} got a factorization whose arrays have changed shape. Map, stack or index "
            "them along their leading dimensions only, which are the batch."
        )
    arrays = [x for x in (tiles, b) if isinstance(x, jax.Array)]
    types = list(map(jax.typeof, arrays))
    meshes = [_describe(x.sharding.mesh) for x in types if not x.sharding.mesh.empty]
    devices = [_devices(x) for x in arrays if not isinstance(x, jax.core.Tracer) and x.committed]
    for places in (meshes, devices):
        if len(set(places)) > 1:
            raise ValueError(
                f"{function} got b on another mesh than the factors: b on {places[1]}, and the "
                f"factors on {places[0]}. Put b on their mesh with shard, or save the factors and "
                "load them on b's."
            )
    if not (mesh := mesh_of(*types)).empty and not layout.fits(mesh):
        raise ValueError(
            f"{function} got factors in tiles for the axes "
            f"{dict(zip(layout.grid.axes, layout.sizes, strict=True))}, but is called on another "
            f"mesh, {mesh}. To move a factorization, save it and load it on the new mesh."
        )


def _describe(mesh: Any) -> str:
    """Inside shard_map, an array from outside has the mesh with other types of axes."""
    manual = jax.sharding.get_abstract_mesh().manual_axes
    explicit = [name for name in mesh.explicit_axes if name not in manual]
    return f"{dict(mesh.shape)}" + f" with the Explicit axes {explicit}" * bool(explicit)


def _devices(x: Any) -> str:
    return str(list(x.sharding.mesh.devices.flat if hasattr(x.sharding, "mesh") else x.devices()))


def _as_matrix(scalars: jax.Array) -> jax.Array:
    return scalars[..., None, None]


def _rest(kept: Kept) -> list[jax.Array]:
    return [_as_matrix(kept.info)] + ([] if kept.order is None else [kept.order[..., None]])


@compiled("a")
def _factorize(a: jax.Array, layout: KeptLayout, positive: bool) -> Kept:
    return Factorize(layout, positive)(a)


@compiled("kept", "b")
def _solve(
    kept: Kept, b: ArrayLike, layout: KeptLayout, trans: int, out_sharding: OutSharding
) -> jax.Array:
    tiles, b = promote("solve", kept.tiles, b)
    a = jnp.empty((*kept.info.shape, layout.order, layout.order))  # Only its shape is used.
    (_, x), restore = as_system("solve", a, b, vectors=b.ndim == 1)
    operands = align("solve", tiles, x.conj() if trans == 1 else x, *_rest(kept))
    x = Solve(layout, flip=trans != 0)(*operands)
    return placed(restore(x.conj() if trans == 1 else x), out_sharding)


@compiled("kept")
def _slogdet(kept: Kept, layout: KeptLayout) -> Any:
    known = map(_as_matrix, (kept.sign, kept.logdet))
    return private.SlogdetResult(*Slogdet(layout)(kept.tiles, *known, *_rest(kept)))


@compiled("kept")
def _inv(kept: Kept, layout: KeptLayout, out_sharding: OutSharding) -> jax.Array:
    return placed(Invert(layout)(kept.tiles, *_rest(kept)), out_sharding)


@compiled("kept")
def _rcond(kept: Kept, layout: KeptLayout) -> jax.Array:
    n, dtype, norm = layout.order, kept.tiles.dtype, kept.norm
    if n == 0:
        return jnp.ones_like(norm)
    # Right-hand sides of this size and their solutions are both far from the ends of the range.
    scale = power_of_two(jnp.sqrt(lax.stop_gradient(norm)))
    size = _as_matrix(scale).astype(dtype)
    j = LargestColumn(layout, positive=kept.order is None)(kept.tiles, size)
    # Beside that column, LAPACK tries entries of growing size and alternating sign.
    i = (jnp.arange(n) if kept.order is None else jnp.argsort(kept.order))[..., None]
    wave = (1 - 2 * (i % 2)) * (1 + i.astype(norm.dtype) / max(n - 1, 1)) / (1.5 * n)
    probes = size * jnp.where(jnp.arange(2) == 0, i == _as_matrix(j), wave)
    largest = abs(Solve(layout)(kept.tiles, probes, *_rest(kept))).sum(-2).max(-1)
    rcond = jnp.where((j < n) & jnp.isfinite(largest), scale / norm / largest, 0)
    return jnp.where(jnp.isnan(kept.logdet) | ~jnp.isfinite(norm), jnp.nan, rcond)
