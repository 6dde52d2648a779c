"""The exact pixel-space likelihood, computed no more exactly than ``tolerance`` asks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..data.blocks import Block, PixelBlock
from ..data.spectra import Spectra
from .base import Method, only
from .exact import dense_chi2
from .pixel_maps import HarmonicLadder
from .pixel_scans import ModeLadder
from .summary import zero_point

_SMALL = 64
"""Blocks of no more data than this are quickest by the dense formula."""


class PixelTerm:
    """One block's −2 ln L."""

    def __init__(self, block: PixelBlock, *, dense: bool) -> None:
        self.block = block
        self._zero = zero_point(block)
        self.ladder: HarmonicLadder | ModeLadder | None = None
        if not dense and len(block.data) > _SMALL:
            harmonic = block.instrument.is_harmonic(block.multipoles)
            self.ladder = HarmonicLadder(block) if harmonic else ModeLadder(block)

    def __call__(self, powers: np.ndarray, tolerance: float) -> float:
        if not 0 <= powers.min() <= powers.max() < math.inf:
            return math.inf
        value = self.ladder(powers, tolerance) if self.ladder else None
        if value is None:
            value = float(dense_chi2(self.block.whitened, powers))
        return value - self._zero


class Pixel(Method):
    """−2 ln L to within ``tolerance``, summed over blocks. With 0, it is the dense formula."""

    def __init__(self, blocks: Sequence[Block], *, tolerance: float = 0.02) -> None:
        pixels = only(PixelBlock, blocks, "Pixel")
        super().__init__(pixels)
        self._parts = [PixelTerm(block, dense=tolerance == 0) for block in pixels]
        self._share = tolerance / max(1, sum(part.ladder is not None for part in self._parts))

    def _terms(self, spectra: Spectra, gains: Sequence[float]) -> list[float]:
        return [
            part(gain * part.block.multipoles.select(spectra), self._share)
            for part, gain in zip(self._parts, gains, strict=True)
        ]
