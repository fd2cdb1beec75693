"""One suite for every engine, on whatever devices and processes there are.

    pytest tests/conformance
    jax-distlinalg launch -n 2 -m pytest tests/conformance -k cusolvermp

"lax" is the xla engine with the tile kernels of platforms that have no native ones.
"""

import dataclasses

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg import _plan
from jax_plugins.distlinalg._cli.engines import obstacle


@dataclasses.dataclass(frozen=True)
class Setting:
    engine: str
    mesh: Mesh

    @property
    def on_gpu(self):
        return self.mesh.devices.flat[0].platform == "gpu"

    def run(self, f, *arrays):
        """f on the sharded arrays, under jit. Every device must end with the same results."""
        everywhere = NamedSharding(self.mesh, PartitionSpec())
        results = jax.jit(lambda *xs: f(*xs), out_shardings=everywhere)(
            *(dl.shard(x, self.mesh) for x in arrays)
        )

        def fetch(x):
            first, *others = (np.asarray(shard.data) for shard in x.addressable_shards)
            for other in others:
                np.testing.assert_array_equal(other, first)
            return first

        return jax.tree.map(fetch, results)

    def each(self, f, *stacks):
        """f on one matrix of each stack after another, so that all ranks share every matrix."""
        return self.run(lambda *xs: jax.lax.map(lambda x: f(*x), xs), *stacks)


def _settings():
    shape = dl.make_mesh().axis_sizes
    shapes = [shape, shape[::-1]] if jax.process_count() > 1 else [shape]
    for engine in ("xla", "lax", "cusolvermp", "local"):
        if engine == "lax" or not obstacle(engine):
            for p, q in dict.fromkeys(shapes[:1] if engine in ("lax", "local") else shapes):
                yield pytest.param((engine, (p, q)), id=f"{engine}-{p}x{q}")


@pytest.fixture(scope="module", params=list(_settings()))
def _engine(request):
    engine, shape = request.param
    with pytest.MonkeyPatch.context() as patch:
        if engine == "lax":
            patch.setattr(_plan, "NATIVE_BLOCK_SIZES", {})
        yield Setting("xla" if engine == "lax" else engine, dl.make_mesh(shape))


def pytest_collection_modifyitems(items):
    """The lax kernels are slow to compile, and need not go through what only composes them."""
    for marker, engine in (("composite", "[lax"), ("distributed", "[local")):
        items[:] = [i for i in items if not (i.get_closest_marker(marker) and engine in i.name)]


@pytest.fixture
def on(_engine):
    with dl.options(engine=_engine.engine, block_size=8):
        yield _engine
