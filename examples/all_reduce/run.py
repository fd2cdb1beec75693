"""Builds all_reduce.cc against the installed wheel, and checks it against `lax.psum` on GPUs.

    jax-distlinalg launch -n 2 examples/all_reduce/run.py

Without a GPU it builds the handler, and lowers its call.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jax_plugins import distlinalg as dl


def build_and_register() -> None:
    with tempfile.TemporaryDirectory() as folder:
        binary, source = f"{folder}/all_reduce.so", Path(__file__).with_name("all_reduce.cc")
        includes = "-I", dl.ffi.include_dir(), "-isystem", jax.ffi.include_dir()
        subprocess.run(
            ["g++", "-std=c++17", "-shared", "-fPIC", *includes, source, "-o", binary], check=True
        )
        library = ctypes.CDLL(binary)
    stages = {"prepare": library.Prepare, "execute": library.Execute}
    capsules = {stage: jax.ffi.pycapsule(handler) for stage, handler in stages.items()}
    jax.ffi.register_ffi_target("example_all_reduce_v1", capsules, platform="CUDA")


def both_sums(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    results = jax.ShapeDtypeStruct(x.shape, x.dtype), jax.ShapeDtypeStruct((), np.int32)
    ours, _ = dl.ffi.collective_call("example_all_reduce_v1", results, "ranks")(x)
    return ours, jax.lax.psum(x, "ranks")


def main() -> None:
    build_and_register()
    mesh, spec = jax.sharding.Mesh(jax.devices(), "ranks"), PartitionSpec("ranks")
    host = np.arange(4 * mesh.size, dtype=np.float32)
    x = dl.shard(host, mesh, spec)
    program = jax.jit(jax.shard_map(both_sums, mesh=mesh, in_specs=spec, out_specs=spec))
    if jax.default_backend() != "gpu":
        program.trace(x).lower(lowering_platforms=("cuda",))
        print("built and lowered; it needs GPUs to run")
        return
    for result in program(x):
        for shard in result.addressable_shards:
            np.testing.assert_array_equal(shard.data, host.reshape(-1, 4).sum(0))
    print(f"the all-reduce over {mesh.size} ranks agrees with lax.psum")


if __name__ == "__main__":
    main()
