"""NVIDIA's distributed routines, on the communicator that XLA owns.

They take the algorithms' layout as it is. A result that fails its probe is computed again by the
`fallback` that the plan gives. Its LU is not used: that hangs if the elimination overflows.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._algorithms import Factorize, Heevx
from .._jax.phases import phase
from .._layout import Layout, Matrix, group_attributes, redistribute
from . import probes


def takes(layout: Layout) -> bool:
    """The library has hung, or left out results, where a rank had no tile."""
    return min(layout.rows.tiles, layout.cols.tiles) >= max(layout.table.shape)


@phase("cusolvermp")
def _call(
    routine: str, *matrices: Matrix, more: Sequence[tuple[Any, Any]] = (), **sizes: int
) -> list[Any]:
    """Calls a routine that overwrites its last matrix.

    Returns that, this rank's info, and results of the shapes and types in `more`.
    """
    target, grid = matrices[-1], matrices[0].grid.of(matrices[0].layout)
    results = [((), jnp.int32), (target.layout.local_shape, target.stored.dtype), *more]
    call = jax.ffi.ffi_call(
        f"distlinalg_mp_{routine}_v1",
        [jax.ShapeDtypeStruct(*result) for result in results],
        input_output_aliases={len(matrices): 1},
    )
    sizes |= {
        "block": matrices[0].layout.rows.block,
        "grid_rows": grid.rows,
        "grid_cols": grid.cols,
    }
    row, col = grid.position()
    info, result, *rest = call(
        jnp.int32(row * grid.cols + col),
        *(matrix.local for matrix in matrices),
        **group_attributes(jax.sharding.get_abstract_mesh(), grid.axes, grid.ranks),
        **{name: np.int64(size) for name, size in sizes.items()},
    )
    return [target.with_local(result), info, *rest]


def potrf(a: Matrix) -> tuple[Matrix, jax.Array]:
    u, info = _call("potrf", a, n=a.shape[0])
    return u, info


def potrs(u: Matrix, b: Matrix) -> Matrix:
    n, k = b.shape
    bh = b.H.to(u.grid.of(u.layout).cyclic((k, n), u.layout.rows.block))
    return _call("potrs", u, bh, n=n, k=k)[0].H


def geqrf(a: Matrix, *, fallback: Factorize) -> tuple[Matrix, jax.Array]:
    """The library sees a buffer transposed. Given A^H it factors conj(A), and so conjugates."""
    (m, n), ah = a.shape, a.H.cyclic(a.layout.rows.block)
    rows, cols = ah.lines()
    scalars = (rows.local_size,), a.stored.dtype
    reflectors, _, tau = _call("geqrf", ah, more=[scalars], m=m, n=n)
    tau = rows.spread(tau)[: min(m, n)]
    on_diagonal = cols.owner(jnp.arange(len(tau))) == cols.me
    tau = a.grid.broadcast(tau, on_diagonal).conj()
    sound, factors = probes.qr_holds(a, reflectors.H, tau), reflectors.H

    def redo() -> tuple[jax.Array, jax.Array]:
        factors, scalars = fallback(a)
        return factors.local, scalars

    local, scalars = lax.cond(sound, lambda: (factors.to(a.layout).local, tau), redo)
    return a.with_local(local), scalars


def heevx(
    a: Matrix, *, subset: tuple[int, int], vectors: bool, fallback: Heevx
) -> tuple[jax.Array, Matrix | None]:
    (lo, hi), n, dtype = subset, a.shape[0], a.stored.dtype
    more = [((n,), jnp.finfo(dtype).dtype), (a.layout.local_shape if vectors else (0,), dtype)]
    _, info, values, vh = _call("syevd", a, more=more, n=n)
    failed = a.grid.max(info) > 0
    # Within a cluster the library's values may be out of order. The probes see what this changes.
    values = lax.cummax(values)
    if not vectors:
        sound = ~failed & probes.eigenvalues_hold(a, values)
        return lax.cond(sound, lambda: values[lo:hi], lambda: fallback(a)[0]), None
    layout, v = a.grid.cyclic((n, hi - lo), a.layout.rows.block), a.with_local(vh).H

    def accept() -> tuple[jax.Array, jax.Array]:
        return values[lo:hi], redistribute(layout, v, corner=(0, lo)).local

    def redo() -> tuple[jax.Array, jax.Array]:
        w, x = fallback(a)
        assert x is not None
        return w, x.to(layout).local

    w, x = lax.cond(~failed & probes.eigenpairs_hold(a, values, v), accept, redo)
    return w, Matrix(x, layout, a.grid)
