"""A case is a function of a `Configuration` that raises if it fails. The table has this order."""

import importlib

for _name in (
    *("plugin", "functions", "concurrency", "properties", "cholesky", "lu", "least_squares"),
    *("spectra", "general", "grids", "derivatives", "transformations", "stock", "differential"),
    *("refinement", "structure", "factorize", "programs", "large"),
):
    importlib.import_module(f".{_name}", __name__)
