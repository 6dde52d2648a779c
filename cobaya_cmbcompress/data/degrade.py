"""Smoothing a HEALPix map to a wider beam and larger pixels, with its mask and its noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from . import healpix
from .sphere import real_harmonics


def working_nside(nside_in: int, nside_out: int) -> int:
    """Averaging down to here first changes nothing that the output keeps, and is far quicker."""
    return min(nside_in, 16 * nside_out)


@dataclass(frozen=True)
class Smoothing:
    """Takes maps at ``nside_work`` to ``nside``, multiplying their a_lm by ``transfer``."""

    nside_work: int
    nside: int
    transfer: np.ndarray

    def sky(self, values: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The smoothed map. Gaps, and bright masked pixels, are filled so that they cannot leak."""
        clean = healpix.resampled(np.where(usable, values, np.nan), self.nside_work)
        good = np.isfinite(clean)
        values = np.where(good, clean, healpix.resampled(values, self.nside_work))
        directions = healpix.directions(self.nside_work, np.arange(len(values)))
        dipole = np.column_stack([np.ones(len(values)), directions])
        fit = dipole @ np.linalg.lstsq(dipole[good], values[good])[0]
        residual = values - fit
        residual[~good & ~(np.abs(residual) < 6 * residual[good].std())] = 0
        return healpix.smoothed(residual + fit, self.transfer, self.nside)

    def fraction(self, unmasked: np.ndarray) -> np.ndarray:
        """The share of each output pixel's beam that falls on unmasked sky."""
        unmasked = healpix.resampled(unmasked, self.nside_work)
        return healpix.smoothed(unmasked, self.transfer, self.nside).round(3)

    def noise(self, variance: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The covariance, at the output pixels, of independent noise in the input pixels."""
        nside = min(self.nside_work, 2 * self.nside)
        per_steradian = np.nan_to_num(healpix.resampled(variance, nside)) / len(variance)
        weight = 4 * math.pi * np.sqrt(per_steradian / len(per_steradian))
        lmax = int(np.flatnonzero(self.transfer > 1e-4)[-1])
        coupling = np.zeros(((lmax + 1) ** 2,) * 2)
        for pixels in np.array_split(np.arange(len(weight)), 12):
            part = real_harmonics(healpix.directions(nside, pixels), lmax) * weight[pixels, None]
            coupling += part.T @ part
        ell = np.arange(lmax + 1)
        output = real_harmonics(directions, lmax) * np.repeat(self.transfer[ell], 2 * ell + 1)
        return output @ coupling @ output.T
