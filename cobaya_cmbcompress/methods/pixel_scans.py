"""The fast path for scans: strong signal-to-noise modes exactly, and weak ones from a series.

In the eigenbasis of the fiducial signal, split the modes into weak (W) and strong (T). With
v = S[:, W] d_W, and up to terms of third order in S_WW or second order in S_TW,

    −2 ln L = ln det C_TT + (d_T − v_T)ᵀ C_TT⁻¹ (d_T − v_T)
              + |d_W|² + tr S_WW − d_W·v_W − ½ tr S_WW² + |v_W|².

Each *rung* of the ladder is one such split. The sizes of the terms left out are quadratic forms
in the spectrum, so a call climbs straight to the first rung that is within tolerance.

Modes run from the weakest up, so that each rung is the end of one packed matrix.
"""

from __future__ import annotations

from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from ..data.blocks import PixelBlock
from ..data.cache import Arrays
from ..data.signal import StackedSignal, pack, unpack_lower
from .exact import cholesky, plus_identity
from .summary import Summary

_NEGLIGIBLE = 1e-8
"""Modes whose squared signal-to-noise sums to less than this are weak on every rung."""
_SHRINK = 0.9


def _tables(block: PixelBlock) -> Arrays:
    data, signal, log_det_noise, _ = block.whitened
    assert isinstance(signal, StackedSignal)
    summary = Summary(block)
    strength, modes = linalg.eigh(signal.covariance(summary.powers), driver="evd")
    data = modes.T @ data
    # Single precision halves the memory that each call reads. Its error is counted below.
    precision = np.float32 if np.linalg.norm(strength) < 300 else np.float64
    _, shapes, projection = summary.spectral_modes()
    matrices = np.empty((len(shapes), *modes.shape), precision)
    for index, matrix in enumerate(signal.projections(modes.astype(precision), shapes)):
        matrices[index] = matrix
    most = len(data) - int(np.sum(np.cumsum(strength**2) < _NEGLIGIBLE))
    sizes = np.unique((max(most, 1) * _SHRINK ** np.arange(14)).astype(int).clip(1))[::-1]
    splits = len(data) - sizes
    leaks = np.array([matrices[:, :, :split] @ data[:split].astype(precision) for split in splits])
    weights = (1 + data**2 / (1 + strength / 2)) / (1 + strength / 2)
    within, across = _grams(matrices, splits, weights)
    linear, quadratic = [], []
    for split, leak, gram in zip(splits, leaks.astype(float), within, strict=True):
        trace = np.trace(matrices[:, :split, :split], axis1=1, axis2=2, dtype=float)
        linear.append(trace - leak[:, :split] @ data[:split])
        quadratic.append(leak[:, :split] @ leak[:, :split].T - gram / 2)
    first = splits[0]
    return {
        "mixing": projection,
        "stack": np.array([pack(matrix[first:, first:]) for matrix in matrices]),
        "rounding": np.finfo(precision).eps * np.linalg.norm(matrices, axis=(1, 2)),
        "sizes": sizes,
        "data": data[first:],
        "leaks": leaks[:, :, first:].astype(float),
        "constant": log_det_noise + np.r_[0, np.cumsum(data**2)][splits],
        "linear": np.array(linear),
        "quadratic": np.array(quadratic),
        "grams": np.array([within, across]),
        "exposure": (strength / (strength @ weights))[first:],
    }


def _grams(
    matrices: np.ndarray, splits: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each split, the quadratic forms of ‖S_WW‖² and of ‖S_TW‖² with weights on T."""
    within, across = np.zeros((2, len(splits), len(matrices), len(matrices)))
    parts = [slice(*ends) for ends in pairwise([0, *splits, len(weights)])]
    scale = np.sqrt(weights).astype(matrices.dtype)
    for weaker, stronger in combinations_with_replacement(range(len(parts)), 2):
        tile = matrices[:, parts[stronger], parts[weaker]]
        plain = tile.reshape(len(tile), -1)
        weighted = (tile * scale[parts[stronger], None]).reshape(len(tile), -1)
        within[stronger:] += (1 + (weaker < stronger)) * plain @ plain.T
        across[weaker:stronger] += weighted @ weighted.T
    return within, across


class ModeLadder:
    def __init__(self, block: PixelBlock) -> None:
        self._table = block.table("modes", lambda: _tables(block))

    def __call__(self, powers: np.ndarray, tolerance: float) -> float | None:
        """−2 ln L, or None if no rung is within tolerance."""
        y, strain = self._table["mixing"] @ powers, 1.0
        while found := self._climb(y, tolerance, strain):
            if found[1] <= strain:
                return found[0]
            strain = 2 * found[1]
        return None

    def _climb(self, y: np.ndarray, tolerance: float, strain: float) -> tuple[float, float] | None:
        """−2 ln L if ``strain`` is enough, and the strain found.

        Errors grow with |C⁻¹d|², which is large where a model has too little power. The strain is
        its ratio to what the tables suppose.
        """
        table = self._table
        within, across = np.abs(table["grams"] @ y @ y)
        errors = within**1.5 / 2 + strain * (across + 3 * np.abs(y) @ table["rounding"])
        rung = int(np.sum(np.cumprod(errors <= 0.7 * tolerance))) - 1
        if rung < 0:
            return None
        # Modes of the spectrum are in order of importance, and each y is in units of its error.
        used = max(1, int(np.sum(np.cumsum(y[::-1] ** 2) > (0.02 * tolerance / strain) ** 2)))
        size, stack = int(table["sizes"][rung]), table["stack"]
        packed = y[:used].astype(stack.dtype) @ stack[:used, -size * (size + 1) // 2 :]
        root = cholesky(plus_identity(unpack_lower(packed.astype(float))))
        if root is None:
            return None
        residual = table["data"][-size:] - y @ table["leaks"][rung, :, -size:]
        filtered = lapack.dpotrs(root, residual, lower=True)[0]
        weak = table["constant"][rung] + (table["linear"][rung] + table["quadratic"][rung] @ y) @ y
        value = weak + residual @ filtered + 2 * np.log(root.diagonal()).sum()
        return float(value), float(table["exposure"][-size:] @ filtered**2)
