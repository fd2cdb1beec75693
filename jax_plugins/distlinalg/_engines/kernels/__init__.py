"""What one rank does to its tiles: the same few calls, by native BLAS or by plain `lax`."""

from .interface import Buffer, Extent, Kernels, View, sweep
from .native import NativeKernels
from .portable import PortableKernels

__all__ = ["Buffer", "Extent", "Kernels", "NativeKernels", "PortableKernels", "View", "sweep"]
