"""How strongly momentum and BGF pass each frequency of the gradient, in cycles per step."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import signal

_Response = NDArray[np.complex128]


def _response(numerator: ArrayLike, denominator: ArrayLike, frequencies: ArrayLike) -> _Response:
    return np.asarray(signal.freqz(numerator, denominator, np.asarray(frequencies, dtype=float), fs=1)[1])


def momentum_response(frequencies: ArrayLike, momentum: float) -> _Response:
    return _response([1 - momentum], [1, -momentum], frequencies)


def bgf_response(frequencies: ArrayLike, balance: float, window: int, ema: float | None = None) -> _Response:
    """For a gradient that is mostly white noise.

    BGF is not linear: it rescales the mean to the gradient's norm. Noise makes that factor a constant.
    """
    if ema is None:
        low, noise_passed = _response(np.full(window, 1 / window), [1], frequencies), 1 / window
    else:
        low, noise_passed = momentum_response(frequencies, ema), (1 - ema) / (1 + ema)
    return np.asarray(1 - balance + balance * low / np.sqrt(noise_passed))
