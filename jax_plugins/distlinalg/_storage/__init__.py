"""Saved factorizations, in the format that docs/factorizations.md describes."""

from .transfer import load, mesh_of_one, save
from .zarr import tensorstore

__all__ = ["load", "mesh_of_one", "save", "tensorstore"]
