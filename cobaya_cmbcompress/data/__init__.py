"""Data sets as lists of independent blocks. Nothing here imports Cobaya."""

from .blocks import Block, ExportedBlock, PixelBlock, SpectrumBlock
from .datasets import load_blocks
from .spectra import Spectra, planck_2018, power_law, read_spectra

__all__ = [
    "Block",
    "ExportedBlock",
    "PixelBlock",
    "Spectra",
    "SpectrumBlock",
    "load_blocks",
    "planck_2018",
    "power_law",
    "read_spectra",
]
