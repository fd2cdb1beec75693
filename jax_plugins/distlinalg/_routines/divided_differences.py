"""Divided differences of a function at a matrix's eigenvalues, which may be as near as they like.

Each is a quotient, or else a formula in the function's derivatives wherever that agrees with the
quotient to the quotient's own rounding. So no length scale of the function needs to be known.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._jax.shardings import broadcast_like, per_column, per_row
from .._kernels.draws import generator
from .._kernels.scaling import magnitudes
from .clusters import quotient


@dataclasses.dataclass(frozen=True)
class Samples:
    """A function's values and slopes at the points w. Their pairs are sharded as `like` is."""

    w: jax.Array
    y: jax.Array
    slope: jax.Array
    like: jax.Array

    def pairwise(self, operation: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        """operation(x[i], x[j]) at row i and column j."""
        return operation(per_row(x, self.like), per_column(x, self.like))

    @property
    def gaps(self) -> jax.Array:
        return self.pairwise(jnp.subtract, self.w)

    @property
    def rises(self) -> jax.Array:
        return self.pairwise(jnp.subtract, self.y)

    @property
    def mean_slopes(self) -> jax.Array:
        return self.pairwise(jnp.add, self.slope) / 2

    @property
    def noise(self) -> jax.Array:
        """The rounding of each rise."""
        eps, slopes = float(jnp.finfo(self.w.dtype).eps), 2 * abs(self.mean_slopes)
        sizes = self.pairwise(jnp.add, magnitudes(self.y) + magnitudes(self.w * self.slope))
        # f may cancel digits inside, as log(1 + w) does. Allow for that where it is straight.
        straight = abs(self.pairwise(jnp.subtract, self.slope)) < eps ** (1 / 3) * slopes
        hidden = slopes + abs(self.y).max(-1, initial=0)[..., None, None]
        return 8 * eps * (sizes + jnp.where(straight, hidden, 0))

    def agrees(self, estimate: jax.Array, noise: jax.Array | None = None) -> jax.Array:
        """Where an estimate of the first differences is as good as their quotient."""
        noise = self.noise if noise is None else noise
        return (self.gaps == 0) | (magnitudes(estimate * self.gaps - self.rises) <= noise)

    def first(self, straight: jax.Array | None = None) -> jax.Array:
        """f[w(i), w(j)]. It is linear in the samples if `straight` says where slopes serve."""
        straight = self.agrees(self.mean_slopes) if straight is None else straight
        return jnp.where(straight, self.mean_slopes, quotient(self.rises, self.gaps, ~straight))


def second_order(
    f: Samples,
    curvature: jax.Array,
    x: jax.Array,
    y: jax.Array,
    times: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    """The sum over k of f[w(i), w(k), w(j)] (x(i, k) y(k, j) + y(i, k) x(k, j)), by products.

    Where w(i) and w(j) are apart, that difference is f[w(i), w(k)] - f[w(k), w(j)] over their gap.
    Where they are not, it is the mean of f[w(i), w(i), w(k)] and f[w(k), w(j), w(j)].
    """
    gaps, eps = f.gaps, float(jnp.finfo(f.w.dtype).eps)
    hermite = f.mean_slopes - gaps * f.pairwise(jnp.subtract, curvature) / 12
    taylor = f.pairwise(lambda row, column: 2 * row + column, curvature) / 6
    mirrored = f.pairwise(lambda row, column: row + 2 * column, curvature) / 6
    slope_i, slope_j = per_row(f.slope, f.like), per_column(f.slope, f.like)
    cubic = f.agrees(slope_i - gaps * taylor) & f.agrees(slope_j + gaps * mirrored)
    first = jnp.where(cubic, hermite, quotient(f.rises, gaps, ~cubic))
    by_row = jnp.where(cubic, taylor, quotient(slope_i - first, gaps, ~cubic))
    by_column = jnp.where(cubic, mirrored, quotient(first - slope_j, gaps, ~cubic))

    # Whether i and j are apart is asked of one mixture, over k, of the functions f[w(k), .].
    rounding = jnp.where(cubic, 8 * eps * (abs(slope_i) + abs(slope_j)), 0)
    rounding += quotient(f.noise, abs(gaps), ~cubic)
    draws = jnp.asarray(generator().random(f.w.shape[-1], f.w.dtype))
    weights = per_row(1 + draws, f.like)
    value, slope, noise = (
        broadcast_like((weights * z).sum(-2), f.w) for z in (first, by_column, rounding)
    )
    mixture = Samples(f.w, value, slope, f.like)
    together = mixture.agrees(mixture.mean_slopes, f.pairwise(jnp.add, noise))

    def weighted(left: jax.Array, right: jax.Array) -> jax.Array:
        return sum(times(left * p, q) + times(p, right * q) for p, q in ((x, y), (y, x)))  # type: ignore[return-value]

    apart = quotient(weighted(first, -first), gaps, ~together)
    return jnp.where(together, weighted(by_row, by_column) / 2, apart)
