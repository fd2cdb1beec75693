"""Imports an optional library."""

import importlib
from typing import Any


def require(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"interop.{library} needs {library}: {error}. Install jax-distlinalg-plugin with its "
            f"[{library}] extra."
        ) from error
