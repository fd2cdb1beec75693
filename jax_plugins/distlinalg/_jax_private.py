"""Everything that the plugin takes from JAX's private modules, each with its reason."""

# jax.numpy.linalg returns these named tuples but does not export them. With types of our own,
# lax.cond could not choose between our result and JAX's.
from jax._src.numpy.linalg import EighResult, QRResult, SlogdetResult, SVDResult

__all__ = ["EighResult", "QRResult", "SVDResult", "SlogdetResult"]
