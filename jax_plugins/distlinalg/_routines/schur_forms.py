"""What is read from a Schur form, and the forms that follow from it. For use at lowering."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after
from .._jax.fusion import largest, total
from .._kernels.noise import noise
from .._kernels.scaling import magnitudes
from .lowering import Site
from .masks import diagonal, indices, offsets, shifted, with_diagonal
from .matmul import Matmul
from .rearrange import Adjoint

_SHAKE = 8  # eps, by up to which each entry is moved to see what rounding can do
_CHANCE = 16  # by which the products of a few pairs of errors may fall short of their squares


def _blocks(band: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For the rows of each block [[a, b], [c, a]], the signed roots of |b| and |c|, or else zeros.

    Also gives which rows are the second of their block.
    """
    c = band[..., ::3]
    b = jnp.where(shifted(c, -1, -1) != 0, band[..., 2::3], 0)
    b, second, c = b + shifted(b, 1, -1), c != 0, c + shifted(c, -1, -1)
    return jnp.sign(b) * jnp.sqrt(abs(b)), jnp.sqrt(abs(c)), second


def eigenvalues(band: jax.Array) -> jax.Array:
    """Of a conjugate pair, the one above the real axis comes first."""
    if jnp.iscomplexobj(band):
        return band[..., 1::3]
    b, c, second = _blocks(band)
    return lax.complex(band[..., 1::3], jnp.where(second, -c, c) * abs(b))


def triangular(
    t: jax.Array, z: jax.Array, band: jax.Array, negligible: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """The complex form. A rotation [[cos, i sin], [i sin, cos]] splits each block.

    A block that is diagonal but for what is `negligible` gets two conjugate vectors.
    """
    if jnp.iscomplexobj(t):
        return t, z
    b, c, second = _blocks(band)
    if negligible is not None:
        flat = jnp.maximum(abs(b), c) ** 2 <= negligible
        b, c = (jnp.where(flat, jnp.sign(x), x) for x in (b, c))
    size = jnp.hypot(b, c)
    cos, sin = (jnp.where(size == 0, y, x / size) for x, y in ((abs(b), 1), (jnp.sign(b) * c, 0)))

    def rotated(x: jax.Array, axis: int, unit: complex) -> jax.Array:
        own, other, back = (jnp.expand_dims(v, -3 - axis) for v in (cos, sin, second))
        partners = jnp.where(back, shifted(x, 1, axis), shifted(x, -1, axis))
        return x * own + partners * other * unit

    upper = jnp.where(offsets(t) > 0, rotated(rotated(t, -1, 1j), -2, -1j), t - t)
    # Within a block, the rounding of its diagonal would swamp this.
    inside = (band[..., 2::3] + shifted(band[..., ::3], -1, -1))[..., None]
    upper = jnp.where((offsets(t) == 1) & second[..., None, :], inside, upper)
    return with_diagonal(upper, eigenvalues(band)), rotated(z, -1, 1j)


def mirrored(site: Site, t: jax.Array) -> jax.Array:
    """T^H with its rows and columns reversed, which is upper triangular again."""
    return jnp.flip(site.run(Adjoint(), t), (-2, -1))


class Rounding(NamedTuple):
    """How far a Schur form may be from its matrix's. All but the first are for each eigenvalue."""

    sample: jax.Array  # a matrix like the error of T
    exact: jax.Array  # whether the structure of A isolates it
    level: jax.Array  # its own error, if it is well conditioned
    coupling: jax.Array  # the largest error in its row and column


def rounding(site: Site, a: jax.Array, t: jax.Array, z: jax.Array) -> Rounding:
    """From the residual, with A moved at random in its last digits."""
    eps, a = jnp.finfo(a.dtype).eps, after(a, z)
    rows, cols = indices(a)
    shake = _SHAKE * eps * (1j if jnp.iscomplexobj(t) else 1)
    moved = a + a * noise(rows, cols, 1, a.dtype) * shake
    sample = Matmul((True, False)).compute(site, z, Matmul().compute(site, moved, z)) - t
    sizes = magnitudes(sample)

    def crosswise(of_rows: jax.Array, of_columns: jax.Array) -> jax.Array:
        return jnp.maximum(largest(of_rows, -1), largest(of_columns, -2))

    lower = jnp.where(offsets(t) < 0, sizes, 0)
    exact, coupling = crosswise(lower, lower) == 0, crosswise(sizes, sizes)
    # An error between a small eigenvalue and a large one counts for the small one in proportion.
    unit = jnp.maximum(coupling, jnp.finfo(a.dtype).tiny)
    shared = crosswise(sizes * (sizes / unit[..., None, :]), sizes * (sizes / unit[..., None]))
    # If only rows are graded, it is large one way, and moves nothing without the way back.
    both = sizes * (site.run(Adjoint(), after(sizes, exact, shared)) / unit[..., None, :])
    shared = jnp.minimum(shared, _CHANCE * largest(both, -1))
    # A few numbers can all be small by chance.
    least = eps * total((z * z.conj()).real * magnitudes(diagonal(a))[..., None], -2)
    level = jnp.where(exact, least, jnp.maximum(jnp.maximum(shared, least), diagonal(sizes)))
    return Rounding(sample, exact, level, jnp.maximum(coupling, level))
