"""Stochastic reconfiguration in NetKet, for a transverse-field Ising chain.

The geometric tensor is inverted by the plugin. The energy is checked against the exact one.

    python examples/netket_ising.py --cpu-devices 4 --solver pinv_smooth
"""

import argparse
import sys

import jax
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    parser.add_argument("--solver", choices=("cholesky", "pinv_smooth"), default="cholesky")
    arguments = parser.parse_args()
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)

    import netket as nk  # It makes its mesh of the devices as it is imported.

    from jax_plugins.distlinalg.interop import netket as solvers

    chain = nk.graph.Chain(6)
    hilbert = nk.hilbert.Spin(1 / 2, chain.n_nodes)
    hamiltonian = nk.operator.IsingJax(hilbert, chain, h=1.0, J=-1.0)
    state = nk.vqs.FullSumState(hilbert, nk.models.RBM(alpha=3), seed=0)
    solver = getattr(solvers, arguments.solver)
    driver = nk.driver.VMC_SR(
        hamiltonian,
        nk.optimizer.Sgd(0.04),
        variational_state=state,
        diag_shift=1e-4,
        linear_solver=solver,
    )
    driver.run(200, show_progress=False)

    energy, exact = (
        state.expect(hamiltonian).mean.real,
        np.linalg.eigvalsh(hamiltonian.to_dense())[0],
    )
    print(f"energy {energy:.8f}, exact {exact:.8f}")
    sys.exit(0 if abs(energy / exact - 1) < 1e-5 else "That is not the ground state.")


if __name__ == "__main__":
    main()
