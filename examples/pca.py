"""Principal components of handwritten digits, by the SVD of a sharded data matrix.

The data are the 8x8 images of E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
Digits" (UCI Machine Learning Repository), as scikit-learn ships them. Three pixels are blank in
every image, so the matrix is rank-deficient. The result is checked against scikit-learn's PCA.

    python examples/pca.py --cpu-devices 8
"""

import argparse
import sys

import jax
import numpy as np
from jax.sharding import PartitionSpec
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from jax_plugins import distlinalg as dl

COMPONENTS = 10


@jax.jit
def principal_components(data: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each component's share of the variance, and the leading components."""
    _, s, vh = dl.svd(data - data.mean(0), full_matrices=False)
    return s**2 / (s**2).sum(), vh[:COMPONENTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpu-devices", type=int, help="split the CPU into this many devices")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if arguments.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)

    mesh, images = dl.make_mesh(), load_digits().data
    images = images[: len(images) - len(images) % mesh.size]  # shards must be even
    everywhere = jax.NamedSharding(mesh, PartitionSpec())
    results = principal_components(dl.shard(images, mesh, PartitionSpec(("x", "y"))))
    shares, components = jax.device_get(jax.device_put(results, everywhere))

    reference = PCA(COMPONENTS, svd_solver="full").fit(images)
    overlaps = abs((components * reference.components_).sum(1))
    error = abs(
        np.r_[shares[:COMPONENTS] - reference.explained_variance_ratio_, overlaps - 1]
    ).max()
    if jax.process_index() == 0:
        print(f"{len(images)} images, of rank {(shares > 1e-20).sum()} once centred")
        print(f"{COMPONENTS} components explain {shares[:COMPONENTS].sum():.1%} of the variance")
        print(f"largest difference from scikit-learn: {error:.1e}")
    if not error < 1e-10:
        sys.exit("The results do not agree with scikit-learn.")


if __name__ == "__main__":
    main()
