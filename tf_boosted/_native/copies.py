"""The native count of repeated rows."""

import numpy as np

from tf_boosted._native.library import as_tensor, run


def own_copy_numbers(hashes: np.ndarray) -> np.ndarray:
    """int32: for each uint64, how many equal ones come before it."""
    return run("copy_numbers", hashes=as_tensor(hashes.view(np.int64)))
