"""The benchmark's matrices, which are dense, have norm 1, and are built in their shards."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ... import _api as dl

_TALL_COLUMNS = 256


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["column", "phases"],
    meta_fields=["shift", "sharding"],
)
@dataclasses.dataclass(frozen=True)
class Recipe:
    """A positive-definite matrix that is circulant, but for random signs or phases.

    That costs n^2 to build, and leaves its eigenvalues free to choose. A `shift` rotates the rows,
    which keeps those as singular values and calls for pivoting.
    """

    column: jax.Array
    phases: jax.Array
    shift: int
    sharding: NamedSharding

    def build(self) -> jax.Array:
        i = jnp.arange(len(self.column), dtype=jnp.int32)
        row = (i[:, None] + self.shift) % len(i)
        a = self.phases[row] * self.column[abs(row - i)] * self.phases.conj()
        return jax.lax.with_sharding_constraint(a, self.sharding)


def recipe(n: int, dtype: str, mesh: Mesh, condition: float, shift: int = 0) -> tuple[Recipe, Any]:
    """For eigenvalues that are spread evenly on a logarithmic scale; and a right-hand side."""
    random = np.random.default_rng(0)
    spectrum = random.permutation(np.geomspace(1, 1 / condition, n // 2 + 1))
    column = np.fft.irfft(spectrum, n) if n > 1 else spectrum
    complex_ = np.dtype(dtype).kind == "c"
    phases = np.exp(2j * np.pi * random.random(n)) if complex_ else random.choice([-1, 1], n)
    b = phases * random.standard_normal(n)
    placed = [dl.shard(v.astype(dtype), mesh, PartitionSpec()) for v in (column, phases, b)]
    sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
    return Recipe(placed[0], placed[1], shift, sharding), placed[2]


def positive(n: int, dtype: str, mesh: Mesh, condition: float, shift: int = 0) -> tuple[Any, Any]:
    a, b = recipe(n, dtype, mesh, condition, shift)
    return jax.jit(Recipe.build, out_shardings=a.sharding)(a), b


def known_spectrum(n: int, dtype: str, mesh: Mesh, condition: float) -> tuple[Any, Any]:
    """With a right-hand side that has the matrix's phases, from which a check finds its values."""
    a, b = positive(n, dtype, mesh, condition)
    return a, abs(b) * recipe(n, dtype, mesh, condition)[0].phases


general = functools.partial(positive, shift=7)


def ginibre(n: int, dtype: str, mesh: Mesh, _: float) -> tuple[Any, Any]:
    """Normal entries. The eigenvalues fill a disc."""
    made, b = recipe(n, dtype, mesh, 1)
    draw = lambda key: jax.random.normal(key, (n, n), dtype) / math.sqrt(4 * n)
    return jax.jit(draw, out_shardings=made.sharding)(jax.random.key(0)), b


def ridge(n: int, dtype: str, mesh: Mesh, condition: float) -> tuple[Any, Any]:
    """The Gram matrix of 3 n / 4 normal samples, with a ridge that sets its condition number."""
    samples, b = ginibre(n, dtype, mesh, 1)

    @functools.partial(jax.jit, out_shardings=samples.sharding)
    def build(x: jax.Array) -> jax.Array:
        x *= jnp.arange(n) < 3 * n // 4
        return dl.matmul(x, x.conj().T) + jnp.eye(n, dtype=dtype) / condition

    return build(samples), b


def laplacian(n: int, dtype: str, mesh: Mesh, condition: float) -> tuple[Any, Any]:
    """That of a complete graph with random weights. A ridge is its one tiny eigenvalue."""
    made, b = recipe(n, dtype, mesh, 1)

    @functools.partial(jax.jit, out_shardings=made.sharding)
    def build(draws: jax.Array) -> jax.Array:
        i = jnp.arange(n, dtype=jnp.int32)
        weights = draws[i[:, None] + i]
        return (jnp.eye(n) * (weights.sum(1) + 1 / condition) - weights).astype(dtype)

    return build(np.random.default_rng(0).random(2 * n) * 2 / n), b


def bad_tail(n: int, dtype: str, mesh: Mesh, condition: float) -> tuple[Any, Any]:
    """Two diagonal blocks. Only the last eighth of the rows is ill-conditioned."""
    (good, b), start = recipe(n, dtype, mesh, 100), n - math.ceil(n / 8)
    bad = recipe(n - start, dtype, mesh, condition)[0].column

    @functools.partial(jax.jit, out_shardings=good.sharding)
    def build(good: Recipe, bad: jax.Array) -> jax.Array:
        i = jnp.arange(n, dtype=jnp.int32)
        a = jnp.where(i < start, good.build(), bad.at[abs(i[:, None] - i)].get(mode="clip"))
        return jnp.where((i[:, None] < start) == (i < start), a, 0)

    return build(good, bad), b


def many_sides(n: int, dtype: str, mesh: Mesh, condition: float, share: int = 8) -> tuple[Any, Any]:
    a, _ = positive(n, dtype, mesh, condition)
    shape = n, mesh.size * math.ceil(n / share / mesh.size)
    draw = jax.jit(lambda key: jax.random.normal(key, shape, dtype), out_shardings=a.sharding)
    return a, draw(jax.random.key(0))


def _kernel(
    n: int, dtype: str, mesh: Mesh, of_squares: Callable[..., Any], dimensions: int, noise: float
) -> tuple[Any, Any]:
    """A function of the squared distances of normal points, over its mean row sum."""
    made, b = recipe(n, dtype, mesh, 1)

    @functools.partial(jax.jit, out_shardings=made.sharding)
    def build(points: jax.Array) -> jax.Array:
        kernel = of_squares(sum((x[:, None] - x) ** 2 for x in points)) + noise * jnp.eye(n)
        return (kernel * (n / kernel.sum())).astype(dtype)

    return build(np.random.default_rng(0).standard_normal((dimensions, n))), b


def matern(n: int, dtype: str, mesh: Mesh, _: float, *, noise: float) -> tuple[Any, Any]:
    """The Matern-3/2 kernel of length 1 in 4 dimensions."""

    def of_squares(squares: jax.Array) -> jax.Array:
        r = jnp.sqrt(3 * squares)
        return (1 + r) * jnp.exp(-r)

    return _kernel(n, dtype, mesh, of_squares, 4, noise)


def jittered(n: int, dtype: str, mesh: Mesh, _: float) -> tuple[Any, Any]:
    """The Gaussian kernel of length 2 in 8 dimensions, with a jitter of 1e-6."""
    return _kernel(n, dtype, mesh, lambda squares: jnp.exp(-squares / 8), 8, 1e-6)


def stacked(pair: tuple[Any, Any], count: int, mesh: Mesh) -> Any:
    """So many copies, with whole matrices on each device if they divide evenly."""

    def stack(x: jax.Array) -> jax.Array:
        spec = (None, *x.sharding.spec) if count % mesh.size else (mesh.axis_names,)  # type: ignore
        sharding = NamedSharding(mesh, PartitionSpec(*spec))
        return jax.jit(lambda x: jnp.stack([x] * count), out_shardings=sharding)(x)

    return tuple(map(stack, pair))


def tall(m: int, dtype: str, mesh: Mesh, condition: float) -> tuple[Any, Any]:
    """Random rows times a general matrix of order up to 256."""
    n = mesh.size * max(1, min(_TALL_COLUMNS, m // 16) // mesh.size)
    in_rows = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    @functools.partial(jax.jit, out_shardings=in_rows)
    def build(mixer: Recipe) -> tuple[jax.Array, jax.Array]:
        rows = jax.random.normal(jax.random.key(0), (m, n + 1), dtype) / math.sqrt(m)
        return jnp.matmul(rows[:, :n], mixer.build(), precision="highest"), rows[:, n]

    return build(recipe(n, dtype, mesh, condition, shift=7)[0])
