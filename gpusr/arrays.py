"""A caller's arrays and numbers, checked and brought to the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError

_DLPACK_CUDA_DEVICES = (2, 13)


def to_host(array: Any, what: str) -> NDArray[Any]:
    """A NumPy array from anything array-like, CuPy arrays and torch tensors on a GPU included."""
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES:
        if hasattr(array, "detach"):
            return np.asarray(array.detach().cpu())
        import cupy

        return cupy.asnumpy(array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array))
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        row = np.argwhere(np.atleast_1d(array.mask))[0, 0]
        raise InputError(f"{what} is masked at row {row}: drop or fill the masked rows")
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InputError(f"{what} is not a rectangular array: {error}") from None


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    if not low <= value <= high:
        raise InputError(f"{what} must be from {low} to {high:,}, not {value}")
    return int(value)
