"""Textbook loops on a distributed matrix, as one rank runs them inside shard_map.

They know nothing of engines or options. Where a step can be done in several ways, they are given
the function that does it. These are the types of such steps, on block-cyclic matrices.
"""

from collections.abc import Callable

import jax

from .._layout import Matrix

# The factors, with this rank's info (potrf), the pivots (getrf) or the reflectors' scalars (geqrf).
type Factorize = Callable[[Matrix], tuple[Matrix, jax.Array]]
# Takes T and B, and the keywords `lower`, `adjoint` and `unit`. Gives op(T)^-1 B.
type Trsm = Callable[..., Matrix]
# Takes a whole Hermitian matrix that is `normalized`. Gives eigenvalues, and perhaps their vectors.
type Heevx = Callable[[Matrix], tuple[jax.Array, Matrix | None]]
