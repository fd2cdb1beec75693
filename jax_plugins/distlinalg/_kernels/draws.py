"""Random numbers that must have nothing to do with the user's data, and repeat in every run."""

import numpy as np


def generator() -> np.random.Generator:
    """With a common seed such as 0, a probe could be a row of the very matrix that it tests."""
    return np.random.default_rng(0x6A61785F64697374_6C696E616C67)
