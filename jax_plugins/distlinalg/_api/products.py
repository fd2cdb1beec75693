"""The matrix product."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._jax.shardings import matrix_axes, mesh_of
from .._plan import Axes
from .._routines.matmul import Matmul
from .arguments import align, compiled, promote
from .placement import OutSharding, named_axes, placed


@compiled("a", "b")
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The product a @ b, as `jnp.matmul`, by panels that keep the matrices sharded on any mesh.

    Args:
      a: shape (k,) or (..., m, k). Integers are converted to floating point.
      b: shape (k,) or (..., k, n). Batch dimensions broadcast. XLA may gather an operand whose
        batch is sharded otherwise than the other's.
      precision: ignored. The product always has the dtype's full accuracy.
      preferred_element_type: the type that both operands are converted to.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the product.

    Returns:
      The product, sharded like an operand of its shape. On Explicit axes it has a's rows and b's
      columns. NaN and Inf reach the rows and columns that they do in `jnp.matmul`.

    Raises:
      ValueError: if an operand is a scalar, or their shapes do not match.

    Examples:
      >>> n = 2 * jax.device_count()
      >>> a = dl.shard(np.ones((n, n)), dl.make_mesh())
      >>> c = dl.matmul(a, a, out_sharding=jax.P(("x", "y"), None))
      >>> c.addressable_data(0).shape == (2, n)  # two whole rows on each device
      True
    """
    a, b = promote("matmul", *(jnp.asarray(x, preferred_element_type) for x in (a, b)))
    if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"matmul needs shapes (..., m, k) and (..., k, n), or (k,) for either, but got "
            f"{a.shape} and {b.shape}."
        )
    left, right = align("matmul", a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    (rows, inner), (other, cols) = matrix_axes(left), matrix_axes(right)
    axes: tuple[Axes, ...] = rows, cols
    mesh = mesh_of(jax.typeof(left), jax.typeof(right))
    if exact := out_sharding is not None and min(a.ndim, b.ndim) > 1 and not mesh.empty:
        axes = named_axes(out_sharding, left, right)[-2:]
    elif {*rows} & {*cols}:  # One factor lies across the other, as a transpose does.
        order = mesh.axis_names.index
        axes = min((rows, inner), (other, cols), key=lambda x: [*map(order, sum(x, ()))])
    c = Matmul(axes=axes, exact=exact)(left, right)
    c = c.squeeze([d for d, x in ((-2, a), (-1, b)) if x.ndim == 1])
    return placed(c, out_sharding, arrived=exact)
