"""This module checks a caller's arrays and numbers, and brings them to the host."""

import math
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError

_DLPACK_CUDA_DEVICES = (2, 13)
EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this size."""
# Rounding gets a warning if its step exceeds this share of the values' range.
_COARSE_SHARE = 1e-6


def to_host(array: Any, what: str) -> NDArray[Any]:
    """Return a NumPy array for anything array-like, including CuPy and torch arrays on a GPU."""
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


def rounding_warning(integers: NDArray[Any], what: str) -> str | None:
    """Return a warning if float64 would make some integers equal, or move them by much."""
    low, high = (int(integers.min()), int(integers.max())) if integers.size else (0, 0)
    if max(-low, high) <= EXACT_INTEGERS:
        return None
    distinct = np.unique(integers)
    rounded, step = distinct.astype(np.float64), math.ulp(max(-low, high))
    is_coarse = step > _COARSE_SHARE * (high - low) > 0 and rounded.tolist() != distinct.tolist()
    if not (is_coarse or (rounded[1:] == rounded[:-1]).any()):
        return None
    return (
        f"{what} holds integers that float64 cannot tell apart, as it rounds them to multiples of "
        f"{step:,.0f}: subtract an origin such as {low} first"
    )


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    if not low <= value <= high:
        raise InputError(f"{what} must be from {low} to {high:,}, not {value}")
    return int(value)


def checked_seed(seed: int | None) -> int:
    """Return the user's seed after checking it, or a random seed for None."""
    if seed is None:
        return secrets.randbits(63)
    return whole_number(seed, "the seed (random_state)", 0, 2**63 - 1)


def taken_rows(table: NDArray[Any], rows: Any) -> NDArray[Any]:
    """Return `table[rows]`. `take` is several times as fast, where it need not copy the table."""
    is_index = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return table.take(rows, axis=0) if is_index and table.flags.c_contiguous else table[rows]
