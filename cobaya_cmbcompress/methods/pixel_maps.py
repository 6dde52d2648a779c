"""The fast path for maps: low multipoles exactly, and the others from a series.

In the harmonic basis only a diagonal depends on the model (Woodbury's identity). With r_l the
ratio of the model to the fiducial, K = Fᵀ C⁻¹ F and u = Fᵀ C⁻¹ d at the fiducial, κ_l the mean
diagonal of K, K' = K − κ and t = (r − 1)/(1 + κ(r − 1)), −2 ln L rises from the fiducial's by

    Σ_l (2l+1) ln(1 + κ(r − 1)) + ln det(I + K't) − uᵀ t (I + K't)⁻¹ u.

Each *rung* of the ladder treats l ≤ l_c exactly, by one small Cholesky factorisation, and takes
every term that involves a higher l from the series in K't, to third order. A call climbs to the
first rung whose estimated fourth order is within tolerance. The top rung is exact.

Arrays here run from the highest l down, so that each rung is the trailing square of one factor.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import blas

from ..data.blocks import PixelBlock
from ..data.cache import Arrays
from ..data.signal import HarmonicSignal, pack, sum_blocks, sum_groups, unpack_lower
from .exact import cholesky, gaussian_terms, inverse_from, plus_identity

_GROWTH = 1.17
"""The least ratio of the sizes of successive rungs."""


def _tables(block: PixelBlock) -> Arrays:
    data, signal, log_det_noise, _ = block.whitened
    assert isinstance(signal, HarmonicSignal)
    counts = signal.counts[::-1]
    factor = signal.factor[:, ::-1] * np.repeat(np.sqrt(block.fiducial[::-1]), counts)
    root = cholesky(plus_identity(factor.T @ factor))
    assert root is not None
    solved = blas.dtrsv(root, factor.T @ data, lower=True)
    u = blas.dtrsv(root, solved, lower=True, trans=True)
    kernel = plus_identity(-inverse_from(root))
    kappa = sum_groups(kernel.diagonal(), counts) / counts
    np.einsum("ii->i", kernel)[:] -= np.repeat(kappa, counts)
    coupling = sum_blocks(np.square(kernel), counts)
    scattered = sum_groups(kernel * u, counts, axis=1)
    second = sum_groups(u[:, None] * scattered, counts) - coupling / 2
    log_det = 2 * np.log(root.diagonal()).sum() + log_det_noise
    return {
        "root": pack(root),
        "solved": solved,
        "at_fiducial": np.asarray(log_det + data @ data - solved @ solved),
        "kappa": kappa,
        "power": sum_groups(u**2, counts),
        "coupling": coupling,
        "second": np.triu(second) + np.triu(second, 1),
        "third": _third_order(kernel, scattered, counts),
    }


def _third_order(kernel: np.ndarray, scattered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The coefficients of t_i t_j t_k, each filed under the first of its three indices."""
    size = len(counts)
    ends = np.cumsum(counts)
    middle = np.array([part.T @ part for part in np.split(scattered, ends[:-1])])
    third = -(middle + middle.transpose(1, 0, 2) + middle.transpose(2, 1, 0)) / 3
    for index, (start, end) in enumerate(zip(ends - counts, ends, strict=True)):
        loops = kernel[start:, start:end] @ kernel[start:end, start:]
        loops *= kernel.T[start:, start:]
        third[index, index:, index:] += sum_blocks(loops, counts[index:]) / 3
    i, j, k = np.ogrid[:size, :size, :size]
    return third * ((j >= i) & (k >= i)) * 3 / (1 + (j == i) + (k == i))


class HarmonicLadder:
    def __init__(self, block: PixelBlock) -> None:
        self._table = block.table("harmonic", lambda: _tables(block))
        self._fiducial = block.fiducial
        self._counts = 2 * block.multipoles.ell[::-1] + 1
        sizes = np.r_[np.cumsum(self._counts[::-1])[::-1], 0]
        cuts = [0]
        for cut, size in enumerate(sizes):
            if size == 0 or 60 < size < sizes[cuts[-1]] / _GROWTH:
                cuts.append(cut)
        self._cuts = cuts[::-1]
        """For each rung, from the cheapest, how many of the highest multipoles it expands."""
        self._exact = np.arange(len(self._counts)) >= np.array(self._cuts)[:, None]
        self._rungs: dict[int, tuple[np.ndarray, np.ndarray, float]] = {}

    def __call__(self, powers: np.ndarray, tolerance: float) -> float:
        table = self._table
        ratio = np.maximum(powers / self._fiducial, 1e-30)[::-1]
        mean_field = 1 + table["kappa"] * (ratio - 1)
        t = (ratio - 1) / mean_field
        cut = self._cuts[int(np.argmax(self.errors(t) <= tolerance))]
        series = -table["power"][:cut] + (table["second"][:cut] + table["third"][:cut] @ t) @ t
        high = self._counts[:cut] @ np.log(mean_field[:cut]) + t[:cut] @ series
        return float(table["at_fiducial"] + high + self._low(cut, ratio[cut:]))

    def errors(self, t: np.ndarray) -> np.ndarray:
        """The estimated size of what each rung leaves out.

        Fourth-order terms are paths of steps between multipoles. They are summed with the mean
        square of each step; a rung misses the paths that leave its exact multipoles.
        """
        size = np.abs(t) * self._exact
        coupling, counts = self._table["coupling"], self._counts
        once = (size * self._table["power"] / counts) @ coupling * size
        twice = (once / counts) @ coupling * size
        spread = size @ coupling * size
        coherent = np.sum(np.sqrt(once * twice) + 6 * spread**2 / counts, axis=1)
        random = np.sum(once * twice / counts, axis=1)
        return coherent[-1] - coherent + 8 * np.sqrt(np.abs(random[-1] - random))

    def _low(self, cut: int, ratio: np.ndarray) -> float:
        """The exact change in −2 ln L from moving the multipoles after ``cut`` alone."""
        if not len(ratio):
            return 0.0
        matrix, projected, at_fiducial = self._rungs.get(cut) or self._rung(cut)
        matrix = matrix.copy(order="F")
        np.einsum("ii->i", matrix)[:] += np.repeat(1 / ratio - 1, self._counts[cut:])
        explained, log_det = gaussian_terms(matrix, projected)
        if log_det == math.inf:
            return log_det
        return log_det + self._counts[cut:] @ np.log(ratio) - explained - at_fiducial

    def _rung(self, cut: int) -> tuple[np.ndarray, np.ndarray, float]:
        """I + FᵀC⁻¹F and FᵀC⁻¹d for the low modes, where C holds the noise and the high modes."""
        size = int(self._counts[cut:].sum())
        root = unpack_lower(self._table["root"][-size * (size + 1) // 2 :])
        solved = self._table["solved"][-size:]
        at_fiducial = 2 * np.log(root.diagonal()).sum() - solved @ solved
        self._rungs[cut] = (blas.dsyrk(1.0, root, lower=True), root @ solved, at_fiducial)
        return self._rungs[cut]
