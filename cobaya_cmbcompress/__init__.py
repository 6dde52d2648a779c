"""Exact and compressed CMB likelihoods for Cobaya, swapped with one word of YAML."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__
from .errors import InputError

if TYPE_CHECKING:
    from .likelihoods import MOPED, BandPowers, FlatBand, Pixel, ShapeExpansion, SlopeGrid
    from .theories import PowerLaw, SpectrumLibrary

__all__ = [
    "MOPED",
    "BandPowers",
    "FlatBand",
    "InputError",
    "Pixel",
    "PowerLaw",
    "ShapeExpansion",
    "SlopeGrid",
    "SpectrumLibrary",
    "__version__",
]


def __getattr__(name: str) -> object:
    # The Cobaya classes load on first use, so that `data` and `methods` work without Cobaya.
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    package = "theories" if name in ("PowerLaw", "SpectrumLibrary") else "likelihoods"
    return getattr(import_module(f".{package}", __name__), name)


def __dir__() -> list[str]:
    return __all__
