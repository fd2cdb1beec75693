"""The residual R = B - A X, and |A| |X| + |B|, against which each of its entries is measured.

The largest ratio of the two is the componentwise backward error of Oettli and Prager: the least
relative change in each entry of A and B that makes X exact. Both take one pass over A, 4 n^2 flops
to a column, and one collective. So does a residual in extra precision, with 6 n^2 flops.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._kernels import NativeKernels, dot
from .._layout import Index, Matrix, ceil_div
from .product import apply

type Arrays = list[jax.Array]
type Terms = Callable[..., Arrays]

ONE_PASS_COLUMNS = 4
_STRIPS = 64


def moduli(x: jax.Array) -> jax.Array:
    """|Re x| + |Im x|, which LAPACK too takes for the modulus in its error bounds."""
    return abs(x.real) + abs(x.imag) if jnp.iscomplexobj(x) else abs(x)


def _by_sums(x: jax.Array, on_gpu: bool) -> bool:
    """XLA:GPU fuses a few sums of products into one pass over A. XLA:CPU would store the terms."""
    return on_gpu and x.shape[1] <= ONE_PASS_COLUMNS


def rounding(x: jax.Array, on_gpu: bool) -> float:
    """The error of `times` for this X, in eps times a row's norm times a column's."""
    return 0.5 if _by_sums(x, on_gpu) else max(1, math.sqrt(len(x)) / 12)


def _in_one_pass(terms: Terms, a: Matrix, x: jax.Array, on_gpu: bool, *more: jax.Array) -> Arrays:
    """Sums products that `terms` makes of A's columns and X's rows, without storing a matrix.

    `terms` gets the function that multiplies, those parts of A and X, and the same of any vectors.
    """
    local, (x, *vectors) = a.local, map(a.lines()[1].pick, (x, *more))

    # Short sums round less, too.
    def strip(start: Index, width: int) -> jax.Array:
        rows = (lax.dynamic_slice_in_dim(y, start, width) for y in (x, *vectors))
        return jnp.stack(terms(dot, lax.dynamic_slice_in_dim(local, start, width, 1), *rows), 1)

    if _by_sums(x, on_gpu):
        sums = [[y.sum(1) for y in terms(jnp.multiply, local, v, *vectors)] for v in x.T]
        parts = jnp.array(sums).T
    else:
        width = ceil_div(len(x), _STRIPS)
        count, rest = divmod(len(x), width)
        last = strip(count * width, rest)
        parts = lax.fori_loop(0, count, lambda i, total: total + strip(i * width, width), last)
    return list(_whole(a, parts).swapaxes(0, 1))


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
    product, sizes = _in_one_pass(
        lambda times, a, x: [times(a, x), times(moduli(a), moduli(x))], a, x, on_gpu
    )
    return b - product, sizes.real + moduli(b)


def _leading(x: jax.Array, bits: int) -> jax.Array:
    """The nearest multiple of 2^-bits."""
    return jnp.round(x * 2.0**bits) * 2.0**-bits


def precisely(
    a: Matrix, left: jax.Array, right: jax.Array, x: jax.Array, b: jax.Array, on_gpu: bool
) -> jax.Array:
    """B - L A R X, with some 2^-18 of the usual rounding. No entry of L A R or of X may pass 1.

    The leading bits of the factors have sums of products that are exact, in any order.
    """
    bits = (np.finfo("float64").nmant - len(x).bit_length()) // 2
    with jax.enable_x64():
        wide, left = jnp.result_type(x.dtype, "float64"), a.lines()[0].pick(left)[:, None]

        def terms(times: Any, a: jax.Array, x: jax.Array, right: jax.Array) -> Arrays:
            a = (left * a * right).astype(wide)
            a_high, x_high = _leading(a, bits), _leading(x, bits)
            return [times(a_high, x_high), times(a_high, x - x_high) + times(a - a_high, x)]

        high, low = _in_one_pass(terms, a, x.astype(wide), on_gpu, right)
        return (b - high - low).astype(b.dtype)
