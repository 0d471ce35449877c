"""Print the coefficients of the polynomials in cuda_kernels/core/approximations.h.

Each is a near-minimax fit of the relative error, by Lawson's reweighted least squares.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import erf, erfc

Curve = Callable[[np.ndarray], np.ndarray]


def fit(exact: Curve, head: Curve, powers: range, low: float, high: float) -> np.ndarray:
    """Coefficients c such that exact(x) is close to head(x) + sum(c * x**powers)."""
    x = low + (high - low) * (1 - np.cos(np.linspace(0.01, np.pi, 4000))) / 2
    basis = x[:, None] ** np.array(powers) / exact(x)[:, None]
    wanted = 1 - head(x) / exact(x)
    weights = np.ones_like(x)
    for _ in range(300):
        root = np.sqrt(weights)
        coefficients = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        weights *= np.abs(basis @ coefficients - wanted) + 1e-18
        weights /= weights.sum()
    return coefficients


FITS: dict[str, tuple[Curve, Curve, range, float, float]] = {
    "exp": (np.exp, lambda x: 1 + x, range(2, 7), -0.3467, 0.3467),
    "log1p": (np.log1p, lambda x: x, range(2, 11), 0.5**0.5 - 1, 2**0.5 - 1),
    "sin": (np.sin, lambda x: x, range(3, 10, 2), 0, 1.578),
    "sin without FMA": (np.sin, lambda x: x, range(3, 10, 2), 0, 1.6),
    "tanh": (np.tanh, lambda x: x, range(3, 12, 2), 0, 0.625),
    "atan": (np.arctan, lambda x: x, range(3, 18, 2), 0, 1),
    "asin": (np.arcsin, lambda x: x, range(3, 12, 2), 0, 0.5),
    "sinh": (np.sinh, lambda x: x, range(3, 8, 2), 0, 1),
    "erf": (erf, np.zeros_like, range(1, 14, 2), 0, 1),
    "log of erfc": (lambda x: np.log(erfc(x)), np.zeros_like, range(8), 1, 4),
}

if __name__ == "__main__":
    for name, problem in FITS.items():
        print(name, ", ".join(f"{np.float32(c)!s}f" for c in fit(*problem)))
