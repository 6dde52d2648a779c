"""A check at start-up that the data can be a CMB sky with the stated unit and noise.

The limits are wide, so that no cosmology trips them: they catch slips, not tension.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import stats

from ..data.blocks import Block, PixelBlock, SpectrumBlock
from ..data.spectra import planck_2018
from ..errors import InputError
from .summary import Summary

_AMPLITUDE_FACTOR = 10.0
_SCATTER_FACTOR = 1.25
_PROBABILITY = 1e-9
_OVERRIDE = "If the data really are like this, set 'check_fit: false' in the descriptor."


def check_fit(block: Block) -> None:
    if not block.check_fit:
        return
    problem = None
    if isinstance(block, PixelBlock):
        problem = _pixel_problem(block)
    elif isinstance(block, SpectrumBlock):
        problem = _spectrum_problem(block)
    if problem:
        raise InputError(f"{block.label} cannot be a CMB sky as described: {problem} {_OVERRIDE}")


def _pixel_problem(block: PixelBlock) -> str | None:
    summary = Summary(block)
    curve, dof = summary.curve, summary.degrees_of_freedom
    low, high = (end / summary.fiducial_power for end in curve.interval(9))
    ratio = curve.best / summary.fiducial_power
    scatter = curve.terms(curve.best)[0] / dof
    unlikely = min(stats.chi2.cdf(scatter * dof, dof), stats.chi2.sf(scatter * dof, dof))
    misfit = unlikely < _PROBABILITY and not 1 / _SCATTER_FACTOR < scatter < _SCATTER_FACTOR
    if low > _AMPLITUDE_FACTOR or high < 1 / _AMPLITUDE_FACTOR:
        return (
            f"its temperatures are {math.sqrt(ratio):.3g} times those of the fiducial spectrum. "
            "If that is near 1000 or 1/1000, 'unit' is wrong. Otherwise the noise is far too "
            "small, the beam too wide, the 'ordering' wrong, or foregrounds are not masked."
        )
    if misfit and scatter > 1:
        return (
            f"at the best amplitude χ² is {scatter:.3g} a datum, for {dof} data. The likely cause "
            "is noise that is too small or in another unit; or else a wrong beam or 'ordering', "
            "too low an 'lmax', or foregrounds that are not masked."
        )
    if misfit:
        return (
            f"at the best amplitude χ² is {scatter:.3g} a datum, for {dof} data. The likely cause "
            "is noise that is too large, in another unit, or a variance and not a sigma. A "
            "smoothed map without noise of its own needs 'added_noise', not 'noise'."
        )
    if curve.interval(1)[1] - curve.best > 1000 * summary.fiducial_power:
        return "its errors are over 30 times the CMB's temperatures. Check 'unit' and the noise."
    return None


def _spectrum_problem(block: SpectrumBlock) -> str | None:
    reference = planck_2018()
    if block.pixel_digest or any(n >= len(reference["tt"]) for n in block.layout.lmax.values()):
        return None
    model = block.windows @ block.layout.select(reference)
    weights = model / block.variances
    ratio, error = weights @ block.values / (weights @ model), 1 / np.sqrt(weights @ model)
    if ratio - 3 * error > _AMPLITUDE_FACTOR or ratio + 3 * error < 1 / _AMPLITUDE_FACTOR:
        return (
            f"its band powers are {ratio:.3g} times Planck's. "
            "Check 'unit', and whether 'quantity' is Cl, Dl or dT."
        )
    return None
