"""The steady state and the spectral gap of a driven, damped spin chain, with their gradients.

Spins hop along an XX chain. A bath at each end flips its spin at a total rate `damping`, and the
two baths' bias drives a current. The Lindblad equation's generator is a dense, non-Hermitian matrix
of order 4^spins. The chain is one of free fermions, which gives the exact answers.

    python examples/driven_chain.py --cpu-devices 8
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import numpy as np

from jax_plugins import distlinalg as dl


def lowering(site: int, spins: int) -> np.ndarray:
    return np.kron(np.kron(np.eye(2**site), [[0, 1], [0, 0]]), np.eye(2 ** (spins - 1 - site)))


def generator(parameters: jax.Array, spins: int) -> jax.Array:
    """It acts on the density matrix, row by row: A rho B is kron(A, B^T) rho."""
    hopping, damping, bias = parameters
    down, one = [lowering(i, spins) for i in range(spins)], np.eye(2**spins)
    hops = np.sum([down[i].T @ down[i + 1] for i in range(spins - 1)], 0)
    jumps = [down[0].T, down[0], down[-1].T, down[-1]]
    rates = damping / 2 * jnp.array([1 + bias, 1 - bias, 1 - bias, 1 + bias])
    drift, flips = -1j * hopping * (hops + hops.T), jnp.zeros(())
    for rate, jump in zip(rates, jumps, strict=True):
        drift -= rate / 2 * (jump.T @ jump)
        flips += jnp.kron(rate * jump, jump)
    return jnp.kron(drift, one) + jnp.kron(one, drift.conj()) + flips


def current_and_gap(matrix: jax.Array, hopping: jax.Array, spins: int) -> jax.Array:
    values, vectors = dl.eig(matrix)
    steady = jnp.arange(len(values)) == values.real.argmax()
    rho = (vectors * steady).sum(1).reshape(2**spins, -1)
    hop = lowering(0, spins).T @ lowering(1, spins)
    current = -2 * hopping * (jnp.trace(hop @ rho) / jnp.trace(rho)).imag
    return jnp.array([current, -jnp.where(steady, -jnp.inf, values.real).max()])


def exact(parameters: np.ndarray, spins: int) -> np.ndarray:
    """The slowest mode is one fermion's, whose occupation decays at twice its amplitude's rate."""
    hopping, damping, bias = parameters
    fermion = -1j * hopping * (np.eye(spins, k=1) + np.eye(spins, k=-1))
    fermion[[0, -1], [0, -1]] = -damping / 2
    current = 2 * bias * damping * hopping**2 / (damping**2 + 4 * hopping**2)
    return np.array([current, -2 * np.linalg.eigvals(fermion).real.max()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    parser.add_argument("--spins", type=int, default=4)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)
    mesh, spins, parameters = dl.make_mesh(), arguments.spins, np.array([1.0, 0.7, 0.5])

    def observed(parameters: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = current_and_gap(dl.shard(generator(parameters, spins), mesh), parameters[0], spins)
        return found, found

    gradients, found = jax.device_get(jax.jit(jax.jacrev(observed, has_aux=True))(parameters))
    expected, steps = exact(parameters, spins), 1e-5 * np.eye(3)
    slopes = np.transpose(
        [exact(parameters + h, spins) - exact(parameters - h, spins) for h in steps]
    )
    slopes /= 2e-5
    for i, name in enumerate(("current", "gap") if jax.process_index() == 0 else ()):
        print(f"{name} {found[i]:.10f}, exactly {expected[i]:.10f}")
        print(f"  by hopping, damping, bias: {gradients[i].round(7)}, exactly {slopes[i].round(7)}")
    if not (abs(found - expected).max() < 1e-10 and abs(gradients - slopes).max() < 1e-7):
        sys.exit("The results do not agree with the exact solution.")


if __name__ == "__main__":
    main()
