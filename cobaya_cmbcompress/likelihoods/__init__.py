"""The Cobaya likelihoods: thin classes around ``methods``."""

from .classes import BandPowers, FlatBand, Pixel, ShapeExpansion, SlopeGrid
from .moped import MOPED

CLASSES = {
    each.__name__: each for each in (Pixel, ShapeExpansion, SlopeGrid, FlatBand, BandPowers, MOPED)
}

__all__ = ["CLASSES", "MOPED", "BandPowers", "FlatBand", "Pixel", "ShapeExpansion", "SlopeGrid"]
