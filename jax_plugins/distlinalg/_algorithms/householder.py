"""QR by Householder reflectors, in LAPACK's form: Q = H(0) H(1) ..., H = I - t v v^H.

Panels are applied as I - V T V^H (Schreiber and Van Loan), in 2 m n^2 - 2 n^3 / 3 flops. For each,
V goes along the grid's rows, and V^H A is summed along its columns.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import item, reduce_at_once, slice_in_dim, take
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, Window, dot, sweep
from .._kernels.scaling import magnitudes
from .._layout import Index, LocalAxis, Matrix, TileRange
from . import grading, panels
from .tiled import Tiled

type Total = Callable[[jax.Array], jax.Array]  # sums over the ranks that share the vectors


def reflector(column: jax.Array, head: Index) -> tuple[jax.Array, jax.Array, jax.Array]:
    """v, tau and a real beta such that (I - tau v v^H)^H takes column[head:] to beta e1."""
    index = jnp.arange(len(column), dtype=jnp.int32)
    x = jnp.where(index >= head, column, 0)
    # Each column has its own scale: it may be far smaller than the matrix, and still matter.
    size, first = reduce_at_once(
        (0,),
        (lax.max, magnitudes(x), float(jnp.finfo(x.dtype).tiny)),
        (lax.add, jnp.where(index == head, x, 0), 0),
    )
    x, alpha = (
        lax.complex(y.real / size, y.imag / size) if jnp.iscomplexobj(y) else y / size
        for y in (x, first)
    )
    norm = jnp.sqrt(dot(x.conj(), x).real)
    beta = jnp.where(norm == 0, 1, jnp.where(alpha.real > 0, -norm, norm))
    v = jnp.where(index == head, 1, x / (alpha - beta))
    return v, jnp.where(norm == 0, 0, (beta - alpha) / beta), jnp.where(norm == 0, 0, beta * size)


def whole_vectors(stored: jax.Array, index: jax.Array, head: Index) -> jax.Array:
    """V^H with its ones and zeros, in the rows `index` of V. The first vector begins at `head`."""
    depth = index - (head + jnp.arange(len(stored), dtype=jnp.int32))[:, None]
    return jnp.where(depth > 0, stored, (depth == 0).astype(stored.dtype))


def triangle(vh: Window, tau: jax.Array, kernels: Kernels, total: Total = lambda x: x) -> Buffer:
    """T, whose inverse is diag(1 / tau) plus the strict upper triangle of V^H V. A tau may be 0.

    A Markov kernel's vectors are nearly parallel. All entries of V^H V then round alike, and Q
    loses orthogonality by the sum of their errors.
    """
    gram, t = total(kernels.gram(vh)), Buffer(jnp.diag(tau))
    assert isinstance(vh.cols, TileRange)
    wanted = LocalAxis(len(tau), len(tau), 1, 0).all().when(vh.cols.condition)
    kernels.trsm(Buffer(tau[:, None] * gram).whole, t[:, wanted], unit=True)
    return t


def _coefficients(t: Window, vh: Window, c: Tiled, cols: TileRange, first: int) -> Buffer:
    """T V^H C(:, cols), with room for the tiles from `first` on."""
    start = c.cols.offset(first)
    shape = len(t.buffer.array), c.cols.local_size - start
    w, tw = (Buffer.zeros(shape, c.dtype, (0, start)) for _ in range(2))
    c.kernels.gemm(1, vh, c[vh.cols, cols], w[:, cols], beta=0)
    w.array = c.grid.sum_down(w.array)
    c.kernels.gemm(1, t, w[:, cols], tw[:, cols], beta=0)
    return tw


def _geqrf(panel: Window, kernels: Kernels) -> tuple[jax.Array, jax.Array, Buffer]:
    """Overwrites a panel by its whole vectors. Returns its top tile as LAPACK has it, tau and T."""
    assert isinstance(panel.cols, TileRange)
    tau, top = kernels.geqrf(panel).conj(), panel.buffer[:, panel.cols.head]
    stored = Buffer.zeros((len(tau),) * 2, tau.dtype)
    kernels.copy(top, stored.whole)
    kernels.copy(Buffer(_unit(stored.array)).whole, top)
    return stored.array, tau, triangle(panel, tau, kernels)


def _unit(top: jax.Array) -> jax.Array:
    return jnp.triu(top, 1) + jnp.eye(len(top), dtype=top.dtype)


def _factor_panel(a: Tiled, k: Index, vh: Buffer) -> tuple[jax.Array, jax.Array, Buffer]:
    """The same for panel k, by TSQR within its grid column.

    Each rank factors its rows below the top tile, A_i = Q_i R_i. Householder's method commutes with
    such unitary maps of the rows that never lead. So if the stack [A_top; R_0; R_1; ...] has the
    vectors [V_top; X_0; X_1; ...], the panel has [V_top; Q_0 X_0; ...], and the same tau, T and R.
    """
    rows, kernels, block, mine = a.rows, a.kernels, a.rows.block, a.cols.owns(k)
    if a.grid.rows == 1:
        return _geqrf(vh[:, rows.onward(k).when(mine)], kernels)
    below, top = rows.after(k).when(mine), panels.top_tile(a, k, vh).array
    free = rows.indices()[vh.origin[1] :] >= (k + 1) * block
    sizes, dense = grading.row_sizes(jnp.where(free, vh.array, 0), axis=1)
    order = jnp.argsort(jnp.where(free & dense, -sizes, -jnp.inf), dtype=jnp.int32)
    vh.array = take(vh.array, order, 1)
    yh, own, _, t = vh[:, below], *_geqrf(vh[:, below], kernels)
    stack = panels.stacked(a, k, top, jnp.tril(own))
    stored, tau, whole_t = _geqrf(stack, kernels)
    vectors, tau, whole_t.array = (
        a.grid.broadcast_down(x, rows.owns(k))
        for x in (stack.buffer.array[:, block:], tau, whole_t.array)
    )

    # Q_i X_i = X_i - Y T Y^H X_i, where X_i has rows in the first tile alone.
    xh = Buffer(slice_in_dim(vectors, rows.me * block, block, axis=1))
    xy, xyt = (Buffer.zeros((block, block), a.dtype) for _ in range(2))
    kernels.gemm(1, xh.whole, vh[:, below.head].H, xy.whole, beta=0)
    kernels.gemm(1, xy.whole, t.whole.H, xyt[:, :], beta=0)
    new = Buffer.zeros(vh.array.shape, a.dtype, vh.origin)
    kernels.copy(xh.whole, new[:, below.head])
    kernels.gemm(-1, xyt.whole, yh, new[:, below])
    kernels.copy(Buffer(_unit(stored)).whole, new[:, rows.at(k).when(mine)])
    vh.array = take(new.array, grading.inverse(order), 1)
    return stored, tau, whole_t


@phase("factor")
def factor(matrix: Matrix, kernels: Kernels) -> tuple[Matrix, jax.Array]:
    """R with the vectors below it, and the scalars."""
    a = Tiled(matrix, kernels)
    rows, cols = a.rows, a.cols
    scalars = Buffer(jnp.zeros((min(rows.tiles, cols.tiles), rows.block), a.dtype))

    def factor_panel(k: Index, vh: Buffer) -> tuple[jax.Array, jax.Array]:
        stored, tau, t = _factor_panel(a, k, vh)
        kernels.copy(vh[:, rows.after(k)].H, a[rows.after(k), cols.at(k)])
        kernels.copy(Buffer(stored).whole.H, a[rows.at(k), cols.at(k)])
        return tau, t.array

    def finish_row(first: int, k: Index, vh: Buffer, small: tuple[jax.Array, ...]) -> Buffer:
        (tau, t), here, later = small, rows.at(k), cols.after(k)
        scalars.write((k, 0), tau[None])
        # A(k:, k+1:) -= V (T^H V^H A(k:, k+1:))
        w = _coefficients(Buffer(t).whole.H, vh[:, rows.onward(k)], a, later, first)
        kernels.gemm(-1, vh[:, here].H, w[:, later], a[here, later])
        return w

    panels.right_looking(a, factor_panel, finish_row, scalars)
    return a.matrix(), scalars.array.ravel()[: min(matrix.shape)]


@phase("apply_reflectors")
def apply(
    reflectors: Matrix,
    tau: jax.Array,
    matrix: Matrix,
    kernels: Kernels,
    *,
    shift: int = 0,
    triangular: bool = False,
) -> Matrix:
    """Q C, where C's rows are dealt out as the reflectors' are, and C may be upper triangular.

    Vectors begin `shift` rows below the diagonal.
    """
    c, block = Tiled(matrix, kernels), reflectors.layout.cols.block
    scalars = jnp.pad(tau, (0, -len(tau) % block)).reshape(-1, block)

    def step(first: int, k: Index) -> None:
        rows, cols = c.rows.onward(k), c.cols.onward(k) if triangular else c.cols.all()
        panel = Tiled(reflectors, kernels).adjoint_panel(k, first)
        index = c.rows.indices()[panel.origin[1] :]
        panel.array = whole_vectors(c.grid.sum_across(panel.array), index, k * block + shift)
        vh = panel[:, rows]
        t = triangle(vh, item(scalars, k), kernels, c.grid.sum_down)
        w = _coefficients(t.whole, vh, c, cols, first)
        kernels.gemm(-1, vh.H, w[:, cols], c[rows, cols])

    steps = len(scalars)
    for stage in reversed(panels.stages_of(c, steps)) if triangular else [range(steps)]:
        sweep(stage, functools.partial(step, stage.start), c, reverse=True)
    return c.matrix()


def form_q(reflectors: Matrix, tau: jax.Array, columns: int, kernels: Kernels) -> Matrix:
    """The leading columns of Q."""
    identity = reflectors.resized((reflectors.shape[0], columns)).identity()
    return apply(reflectors, tau, identity, kernels, triangular=True)


def extract_r(reflectors: Matrix, rows: int) -> Matrix:
    r = reflectors.resized((rows, reflectors.shape[1]))
    return r.with_local(jnp.where(r.offsets() >= 0, r.stored, 0))
