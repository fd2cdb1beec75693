"""Solves a fractional Poisson equation through lineax, by each of the plugin's solvers.

The equation is (-d^2/dx^2)^s u = f on a ring, plus u, whose matrix is dense. For f = sin x + sin 3x
the solution and its derivative by s are known.

    python examples/lineax_poisson.py --cpu-devices 4
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import lineax
import numpy as np

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg.interop.lineax import LU, QR, Cholesky

N = 256
X = np.arange(N) * 2 * np.pi / N


def solution(s: jax.Array, solver: lineax.AbstractLinearSolver) -> jax.Array:
    symbol = jnp.concatenate([jnp.ones(1), 1 + jnp.arange(1, N // 2 + 1) ** (2 * s)])
    index = jnp.arange(N)
    matrix = jnp.fft.irfft(symbol)[abs(index[:, None] - index)]
    operator = lineax.MatrixLinearOperator(matrix, lineax.positive_semidefinite_tag)
    return lineax.linear_solve(operator, jnp.sin(X) + jnp.sin(3 * X), solver).value


def exact(s: jax.Array) -> jax.Array:
    return jnp.sin(X) / 2 + jnp.sin(3 * X) / (1 + 9**s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)

    expected, errors = jax.jvp(exact, (0.7,), (1.0,)), []
    with jax.set_mesh(dl.make_mesh()):
        for solver in (Cholesky(), LU(), QR()):
            found = jax.jvp(jax.jit(lambda s, solver=solver: solution(s, solver)), (0.7,), (1.0,))
            errors.append(np.abs(np.subtract(found, expected)).max())
            print(f"{type(solver).__name__}: largest difference {errors[-1]:.1e}")
    sys.exit(0 if np.max(errors) < 1e-10 else "That is not the solution.")


if __name__ == "__main__":
    main()
