"""The `cusolvermp` engine: NVIDIA's distributed routines on the communicator that XLA owns.

It shares the `xla` engine's layout, and inherits the steps that cuSOLVERMp has no routine for.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh

from .._layout import Matrix
from .xla import XlaEngine


def device_groups(mesh: AbstractMesh, axes: tuple[str, ...]) -> np.ndarray:
    """The program's device numbers: a row for each grid, in the order of its ranks."""
    numbers = np.arange(max(mesh.size, 1), dtype=np.int64).reshape(mesh.axis_sizes)
    last = [mesh.axis_names.index(name) for name in axes]
    numbers = np.moveaxis(numbers, last, range(-len(last), 0))
    return numbers.reshape(-1, np.prod([mesh.shape[name] for name in axes], dtype=int))


@dataclasses.dataclass(frozen=True)
class CusolverMpEngine(XlaEngine):
    mesh: AbstractMesh

    def _call(self, routine: str, *matrices: Matrix, **sizes: int) -> tuple[Matrix, jax.Array]:
        """Calls a routine that overwrites its last matrix. Returns that, and this rank's info."""
        grid, target = self.plan.grid, matrices[-1]
        call = jax.ffi.ffi_call(
            f"distlinalg_mp_{routine}_v1",
            [
                jax.ShapeDtypeStruct((), jnp.int32),
                jax.ShapeDtypeStruct(target.layout.local_shape, target.stored.dtype),
            ],
            input_output_aliases={len(matrices): 1},
        )
        sizes |= {
            "block": matrices[0].layout.rows.block,
            "grid_rows": grid.rows,
            "grid_cols": grid.cols,
            "group_size": grid.size,
        }
        info, result = call(
            jnp.int32(grid.rank()),
            *(matrix.local for matrix in matrices),
            groups=device_groups(self.mesh, grid.axes).ravel(),
            **{name: np.int64(size) for name, size in sizes.items()},
        )
        return target.holding(result), info

    def _potrf(self, a: Matrix) -> tuple[Matrix, jax.Array]:
        return self._call("potrf", a, n=a.shape[0])

    def _potrs(self, u: Matrix, b: Matrix) -> Matrix:
        n, k = b.shape
        x, _ = self._call("potrs", u, b.H.cyclic(u.layout.rows.block), n=n, k=k)
        return x.H
