"""The residual R = B - A X, and |A| |X| + |B|, against which each of its entries is measured.

The largest ratio of the two is the componentwise backward error of Oettli and Prager: the least
relative change in each entry of A and B that makes X exact. Both take one pass over A, 4 n^2 flops
to a column, and one collective.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._kernels import NativeKernels, dot
from .._layout import Index, Matrix, ceil_div
from .product import apply

_FEW_COLUMNS = 4
_STRIPS = 64


def moduli(x: jax.Array) -> jax.Array:
    """|Re x| + |Im x|, which LAPACK too takes for the modulus in its error bounds."""
    return abs(x.real) + abs(x.imag) if jnp.iscomplexobj(x) else abs(x)


def _by_sums(x: jax.Array, on_gpu: bool) -> bool:
    """XLA:GPU fuses a few sums of products into one pass over A. XLA:CPU would store the terms."""
    return on_gpu and x.shape[1] <= _FEW_COLUMNS


def _products(a: jax.Array, x: jax.Array, on_gpu: bool) -> jax.Array:
    """a x and |a| |x|, stacked, without storing |a|."""
    if _by_sums(x, on_gpu):
        sums = [[(a * v).sum(1), (moduli(a) * moduli(v)).sum(1)] for v in x.T]
        return jnp.array(sums).transpose(1, 2, 0)

    # Short sums round less, too.
    def strip(start: Index, width: int) -> jax.Array:
        piece = lax.dynamic_slice_in_dim(a, start, width, 1)
        rows = lax.dynamic_slice_in_dim(x, start, width)
        return jnp.stack([dot(piece, rows), dot(moduli(piece), moduli(rows))])

    width = ceil_div(len(x), _STRIPS)
    count, rest = divmod(len(x), width)
    last = strip(count * width, rest)
    return lax.fori_loop(0, count, lambda i, total: total + strip(i * width, width), last)


def _whole(a: Matrix, parts: jax.Array) -> jax.Array:
    """The sum of the ranks' products, each for its own rows of A."""
    rows, _ = a.lines()
    return a.grid.sum(rows.spread(parts))[: rows.size]


def times(a: Matrix, x: jax.Array, on_gpu: bool) -> jax.Array:
    """A X. XLA adds a sum's terms as a tree, which rounds less than a product's running sum."""
    if not _by_sums(x, on_gpu):
        return apply(a, Matrix.whole(x, a.grid)).local
    return _whole(a, jnp.stack([(a.local * v).sum(1) for v in a.lines()[1].pick(x).T], axis=1))


def hermitian_times(a: Matrix, x: jax.Array, kernels: NativeKernels) -> jax.Array:
    """The same for a Hermitian A, of which a GPU reads only half if X has two columns."""
    if not kernels.on_gpu or x.shape[1] != 2:
        return times(a, x, kernels.on_gpu)
    lines, n = a.lines(), len(x)
    corner = jnp.array([line.me * line.block for line in lines], jnp.int32)
    padded = jnp.pad(x, ((0, max(line.block * line.parts for line in lines) - n), (0, 0)))
    terms = zip(lines, kernels.half_product(a.local, corner, padded), strict=True)
    return a.grid.sum(jnp.add(*(line.spread(y)[:n] for line, y in terms)))


def with_sizes(a: Matrix, x: jax.Array, b: jax.Array, on_gpu: bool) -> tuple[jax.Array, jax.Array]:
    """B - A X and |A| |X| + |B|, for A in blocks. The rest are replicated."""
    parts = _products(a.local, a.lines()[1].pick(x), on_gpu)
    product, sizes = _whole(a, parts.swapaxes(0, 1)).swapaxes(0, 1)
    return b - product, sizes.real + moduli(b)
