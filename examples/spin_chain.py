"""The whole spectrum of a transverse-field Ising chain, against its exact solution.

H = -sum Z(i) Z(i+1) - h sum X(i), on an open chain, is a dense matrix of order 2^spins here, built
in its shards. By the Jordan-Wigner transformation its energies are all sums of +-s(k), for the
singular values s of a bidiagonal matrix of order `spins`.

    python examples/spin_chain.py --cpu-devices 8
"""

import argparse
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jax_plugins import distlinalg as dl


def hamiltonian(field: jax.Array, spins: int) -> jax.Array:
    state = jnp.arange(2**spins)  # bit i is spin i
    walls = jnp.bitwise_count((state ^ (state >> 1)) % 2 ** (spins - 1)).astype(int)
    flips = jnp.bitwise_count(state[:, None] ^ state)
    return jnp.where(flips == 0, 2 * walls - (spins - 1), 0) - field * (flips == 1)


def exact_energies(field: float, spins: int) -> np.ndarray:
    modes = np.linalg.svdvals(field * np.eye(spins) + np.eye(spins, k=1))
    return np.sort(functools.reduce(np.add.outer, np.outer(modes, [-1, 1])), axis=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    parser.add_argument("--spins", type=int, default=10)
    parser.add_argument("--field", type=float, default=0.9)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)
    field, spins = arguments.field, arguments.spins
    sharded = NamedSharding(dl.make_mesh(), PartitionSpec("x", "y"))

    def energies(field: jax.Array) -> jax.Array:
        return dl.eigvalsh(jax.lax.with_sharding_constraint(hamiltonian(field, spins), sharded))

    # The ground state's magnetization is minus the derivative of its energy by the field.
    levels, slopes = jax.device_get(jax.jit(lambda h: jax.jvp(energies, (h,), (1.0,)))(field))
    error = abs(levels - exact_energies(field, spins)).max()
    above, below = (exact_energies(field + step, spins)[0] for step in (1e-5, -1e-5))
    exact_slope = (above - below) / 2e-5
    if jax.process_index() == 0:
        print(f"{len(levels)} energies from {levels[0]:.10f} to {levels[-1]:.10f}")
        print(f"largest difference from the exact solution: {error:.1e}")
        print(f"magnetization {-slopes[0] / spins:.8f}, exactly {-exact_slope / spins:.8f}")
    if not (error < 1e-10 and abs(slopes[0] - exact_slope) < 1e-6):
        sys.exit("The results do not agree with the exact solution.")


if __name__ == "__main__":
    main()
