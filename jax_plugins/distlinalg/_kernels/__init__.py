"""What one rank does alone, to its tiles and to whole matrices: native, or in plain `lax`."""

from .interface import Buffer, Extent, Kernels, Window, dot, iterate, sweep
from .native import NativeKernels
from .portable import PortableKernels

__all__ = [
    "Buffer",
    "Extent",
    "Kernels",
    "NativeKernels",
    "PortableKernels",
    "Window",
    "dot",
    "iterate",
    "sweep",
]
