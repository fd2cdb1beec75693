"""Index arithmetic and moves between layouts, against the definitions."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from support import cpu_mesh, random

from jax_plugins.distlinalg._layout import Axis, Grid, Layout, Line, Matrix, near_square
from jax_plugins.distlinalg._layout.routes import route


def held(axis, owner):
    return [i for i in range(axis.size) if (i // axis.block) % axis.parts == owner]


def random_axis(generator, size):
    return Axis(size, int(generator.integers(1, size + 1)), int(generator.integers(1, 6)))


def test_near_square():
    assert [near_square(n) for n in (1, 2, 7, 8, 12, 64)] == [
        (1, 1), (1, 2), (1, 7), (2, 4), (3, 4), (8, 8),
    ]  # fmt: skip


def test_spans_hold_exactly_my_tiles():
    generator = np.random.default_rng(0)
    for _ in range(200):
        axis = random_axis(generator, int(generator.integers(1, 40)))
        line = Line(axis.size, axis.block, axis.parts, int(generator.integers(axis.parts)))
        start, stop = sorted(generator.integers(0, axis.tiles + 1, 2))
        span = line.between(start, stop)
        mine = [k for k in range(start, stop) if k % line.parts == line.me]
        assert [span.first + i * line.parts for i in range(span.count)] == mine


def test_routes_deliver_every_index():
    generator = np.random.default_rng(1)
    for _ in range(200):
        size, rounds = int(generator.integers(1, 300)), int(generator.choice([1, 2, 8]))
        source, target = random_axis(generator, size), random_axis(generator, size)
        plan = route(source, target, rounds)
        stores = [np.array([*held(source, s), 0]) for s in range(source.parts)]
        for t in range(target.parts):
            combs = []
            for send, take in zip(plan.send, plan.take, strict=True):
                arrived = np.concatenate([x[send[s, t]] for s, x in enumerate(stores)])
                combs.append(np.where(take[t] >= 0, arrived[take[t]], -1).reshape(-1, plan.run))
            local = np.stack(combs, axis=1).ravel().tolist()
            assert local == held(target, t) + [-1] * (len(local) - len(held(target, t)))


@pytest.mark.parametrize(
    ("shape", "parts", "grid", "block", "adjoint"),
    [
        ((16, 24), (2, 4), (2, 4), 3, False),
        ((1000, 610), (6, 1), (2, 3), 7, True),  # large enough to go in rounds
        ((1024, 512), (1, 4), (2, 2), 32, False),
        ((3, 2), (5, 1), (1, 5), 1, True),
    ],
)
def test_blocks_to_cyclic_and_back(shape, parts, grid, block, adjoint):
    a, blocks = random(shape, "complex128"), Layout.blocks(shape, parts)
    padded = np.zeros(np.multiply(blocks.local_shape, parts), a.dtype)
    padded[: shape[0], : shape[1]] = a
    grid = Grid(("x", "y"), *grid)

    def move(local):
        matrix = Matrix(local, blocks, grid)
        cyclic = (matrix.H if adjoint else matrix).cyclic(block)
        back = (cyclic.H if adjoint else cyclic).to(blocks)
        return cyclic.local[None], back.local, cyclic.replicated().local

    spec = PartitionSpec("x", "y")
    outputs = PartitionSpec(("x", "y")), spec, PartitionSpec()
    moved = jax.shard_map(
        move, mesh=cpu_mesh(parts), in_specs=spec, out_specs=outputs, check_vma=False
    )
    stack, back, whole = map(np.asarray, jax.jit(moved)(padded))

    a = a.conj().T if adjoint else a
    np.testing.assert_array_equal(back, padded)
    np.testing.assert_array_equal(whole, a)
    layout = grid.cyclic(a.shape, block)
    for rank, local in enumerate(stack):
        part = a[np.ix_(held(layout.rows, rank // grid.cols), held(layout.cols, rank % grid.cols))]
        extra = np.subtract(local.shape, part.shape)
        np.testing.assert_array_equal(local, np.pad(part, [(0, extra[0]), (0, extra[1])]))
