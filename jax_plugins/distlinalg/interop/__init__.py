"""Adapters for other libraries. Each is loaded, with its library, when it is first used."""

import importlib
from types import ModuleType

__all__ = ["lineax", "netket", "optax"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
