"""The `xla` engine: blocked algorithms on 2-D block-cyclic matrices, over XLA's collectives."""

from .engine import XlaEngine

__all__ = ["XlaEngine"]
