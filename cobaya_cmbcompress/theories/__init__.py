"""Cobaya theories that provide ``Cl``."""

from .power_law import PowerLaw
from .spectrum_library import SpectrumLibrary

__all__ = ["PowerLaw", "SpectrumLibrary"]
