"""The few JAX primitives that the public functions are made of.

All operands of a primitive have the same number of batch dimensions, and each of those has the
batch's size or 1. A matrix with size 1 there is shared: it is never copied along the batch.
"""

from .cholesky import cholesky
from .define import add
from .product import adjoint, matmul
from .shardings import alike, broadcast_like
from .system import system
from .triangular import substitute

__all__ = [
    "add",
    "adjoint",
    "alike",
    "broadcast_like",
    "cholesky",
    "matmul",
    "substitute",
    "system",
]
