"""Descriptors of differenced data: ``kind: scan``, ``kind: chop`` and ``kind: matrices``."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from scipy import sparse

from ..errors import InputError
from .blocks import PixelBlock
from .cache import read_archive
from .instruments import Chop, Matrices, Scan
from .schema import (
    MICROKELVIN_PER,
    File,
    NonNegative,
    PixelDescriptor,
    Positive,
    Setting,
    Unit,
    Whole,
    optional,
    positive,
    required,
    shaped,
)
from .spectra import LMIN, by_multipole
from .sphere import beam_lmax, gaussian_beam, unit_vectors
from .tables import read_array, read_table


class _Tabular(PixelDescriptor):
    data: File = required("a table with one row a datum")
    unit: Unit = required("K, mK or uK")

    def measurements(self, columns: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The data and their noise, in µK."""
        scale = MICROKELVIN_PER[self.unit]
        values = columns["value"] * scale
        return values, self.noise_from(columns.get("sigma"), scale, len(values))

    def values_and_noise(self) -> tuple[np.ndarray, np.ndarray]:
        return self.measurements(read_table(self.data).columns(["value"], ["value", "sigma"]))


class _Beamed(_Tabular):
    beam_fwhm_arcmin: Positive | None = optional("a positive number")
    beam: File | None = optional("a table of l and b_l")

    def widths(self, columns: dict[str, np.ndarray], size: int) -> np.ndarray | None:
        """Each row's Gaussian FWHM in arcminutes, or None if the beam is a file."""
        given = [self.beam, self.beam_fwhm_arcmin, columns.get("fwhm_arcmin")]
        if sum(each is not None for each in given) != 1:
            raise InputError(
                "give the beam exactly once: as 'beam_fwhm_arcmin', as 'beam', "
                "or as a last column fwhm_arcmin."
            )
        if self.beam is not None:
            return None
        widths = columns.get("fwhm_arcmin", np.full(size, self.beam_fwhm_arcmin))
        return positive(widths, "the beam's FWHM")

    def gaussian_lmax(self, widths: np.ndarray) -> int:
        lmax = self.lmax or beam_lmax(widths.min())
        if lmax >= len(self.fiducial()["tt"]):
            raise InputError(
                f"a beam of {widths.min():g} arcminutes with this 'lmax' reaches l = {lmax}, "
                "beyond the fiducial spectrum. Check that the width is in arcminutes, not degrees; "
                "or set a lower 'lmax', or a longer 'fiducial_spectrum'."
            )
        return lmax

    def tabulated_beam(self) -> np.ndarray:
        assert self.beam is not None
        beam = read_transfer_function(self.beam, self.lmax)
        return beam[: (self.lmax or np.flatnonzero(beam**2 > 1e-4 * beam.max() ** 2)[-1]) + 1]


class ScanDescriptor(_Beamed):
    positions: File = required("a table of longitude and latitude in degrees")
    weights: File = required("a matrix of data × positions, dense or a scipy.sparse .npz")

    def build(self, setting: Setting) -> PixelBlock:
        values, noise = self.values_and_noise()
        place = ["longitude", "latitude"]
        columns = read_table(self.positions).columns(place, [*place, "fwhm_arcmin"])
        directions = unit_vectors(columns["longitude"], columns["latitude"])
        weights = shaped(_read_weights(self.weights), (len(values), len(directions)), self.weights)
        widths = self.widths(columns, len(directions))
        if widths is None:
            beams = self.tabulated_beam()[None]
            scan = Scan(directions, weights, beams, np.zeros(len(directions), int))
        else:
            lmax = self.gaussian_lmax(widths)
            scan = Scan.with_gaussian_beams(directions, weights, widths, lmax)
        return self.block(setting, values, noise, scan)


class ChopDescriptor(_Beamed):
    throw_deg: Positive = required("the chop's peak-to-peak angle in degrees")
    bin_width_deg: NonNegative = optional("the length of scan in one datum, in degrees", 0.0)
    normalisation: Positive = optional("a positive number", 1.0)

    def build(self, setting: Setting) -> PixelBlock:
        layout = ["angle_deg", "value"] + ["sigma"] * (self.noise_covariance is None)
        columns = read_table(self.data).columns(layout, [*layout, "fwhm_arcmin"])
        values, noise = self.measurements(columns)
        widths = self.widths(columns, len(values))
        if widths is None:
            beams = np.tile(self.tabulated_beam(), (len(values), 1))
        else:
            beams = gaussian_beam(widths, self.gaussian_lmax(widths))
        chop = Chop(
            angles=np.radians(columns["angle_deg"]),
            half_throw=math.radians(self.throw_deg / 2),
            bin_width=math.radians(self.bin_width_deg),
            normalisation=self.normalisation,
            beams=beams,
        )
        return self.block(setting, values, noise, chop)


class MatricesDescriptor(_Tabular):
    windows: File = required("an .npy array of multipoles × data × data")
    first_multipole: Whole = required("the l of the first window matrix")

    def build(self, setting: Setting) -> PixelBlock:
        values, noise = self.values_and_noise()
        windows = read_array(self.windows)
        shaped(windows, (len(windows), len(values), len(values)), self.windows)
        if np.abs(windows - windows.transpose(0, 2, 1)).max() > 1e-5 * np.abs(windows).max():
            raise InputError(f"the matrices in {self.windows} are not symmetric. Save them whole.")
        windows = np.pad(windows, ((self.first_multipole, 0), (0, 0), (0, 0)))
        if self.lmax is not None and self.lmax >= len(windows):
            raise InputError(f"{self.windows} ends at l = {len(windows) - 1}. Lower 'lmax'.")
        windows = windows[LMIN : self.lmax and self.lmax + 1]
        spread = np.linalg.eigvalsh(windows.sum(axis=0))
        if spread[-1] <= 0 or spread[0] < -1e-5 * spread[-1]:
            raise InputError(
                f"the matrices in {self.windows} from l = 2 do not add up to a covariance: it is "
                "zero, or has a negative eigenvalue. Check their sign and 'first_multipole'."
            )
        return self.block(setting, values, noise, Matrices(windows))


def read_transfer_function(path: Path, lmax: int | None) -> np.ndarray:
    """A beam or pixel window from l = 0, from a table of l and its value."""
    columns = read_table(path).columns(["l", "b_l"])
    function = by_multipole(columns["l"], columns["b_l"], path)
    if len(function) <= (lmax or LMIN):
        raise InputError(f"{path} ends at l = {len(function) - 1}. Extend it, or lower 'lmax'.")
    if not 0.05 < function[LMIN:].max() < 2:
        raise InputError(f"{path} peaks at {function.max():g}. Normalise it to 1 at low l.")
    return function


def _read_weights(path: Path) -> sparse.csc_array:
    if path.suffix != ".npz":
        weights = sparse.csc_array(read_array(path))
    else:
        try:
            read_archive(path)
            weights = sparse.csc_array(sparse.load_npz(path), dtype=float)
            weights.check_format()
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{path} is truncated or is not a sparse matrix ({error}). "
                "Save it with scipy.sparse.save_npz, or dense with numpy.save."
            ) from None
    weights.sum_duplicates()
    if not weights.count_nonzero() or not np.isfinite(weights.data).all():
        raise InputError(f"the weights in {path} are all zero, or hold NaN. Correct them.")
    return weights
