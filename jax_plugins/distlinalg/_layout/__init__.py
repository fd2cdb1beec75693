"""All index arithmetic: who holds which part of a matrix, and how it moves between layouts."""

from .distribution import LARGEST_INDEX, Axis, Index, Layout, LocalAxis, TileRange, ceil_div
from .grid import Grid, group_attributes, near_square
from .in_place import InPlaceRedistribution, Tiling
from .index_maps import packed_index
from .matrix import Matrix, redistribute

__all__ = [
    "LARGEST_INDEX",
    "Axis",
    "Grid",
    "InPlaceRedistribution",
    "Index",
    "Layout",
    "LocalAxis",
    "Matrix",
    "TileRange",
    "Tiling",
    "ceil_div",
    "group_attributes",
    "near_square",
    "packed_index",
    "redistribute",
]
