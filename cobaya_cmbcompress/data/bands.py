"""``kind: spectrum``: band powers with windows and errors."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field
from scipy import sparse

from ..errors import InputError
from .band_formats import Bands, edge_windows, read_plik_lite, read_sacc, stacked
from .blocks import SpectrumBlock, cosmic_variance
from .schema import (
    MICROKELVIN_PER,
    Descriptor,
    File,
    Multipole,
    Positive,
    Setting,
    as_list,
    optional,
    positive,
    read_covariance,
    shaped,
    temperature_unit,
)
from .spectra import LMIN, NAMES, Multipoles, cl_per_dl
from .tables import read_array, read_table
from .whitening import covariance_root


def _lower(value: object) -> str:
    return str(value).lower()


def _power_unit(value: object) -> str:
    return temperature_unit(str(value).replace("**", "^").rstrip("2²").rstrip("^"))


def _quantity(value: object) -> str:
    return (
        _lower(value).replace("_", "").replace("ell", "l").replace("delta", "d").replace("δ", "d")
    )


Name = Annotated[Literal["tt", "te", "ee"], BeforeValidator(_lower)]
Cut = Multipole | dict[Name, Multipole]


class SpectrumDescriptor(Descriptor):
    tt: File | None = optional("a table of TT bands")
    te: File | None = optional("a table of TE bands")
    ee: File | None = optional("a table of EE bands")
    tt_windows: File | None = optional("a table of l and one column a band")
    te_windows: File | None = optional("a table of l and one column a band")
    ee_windows: File | None = optional("a table of l and one column a band")
    window_sigma: Positive | None = optional("the width in l of Gaussian windows")
    sacc: File | None = optional("a SACC FITS file")
    tracers: list[str] | None = optional("a list of the SACC tracers to use")
    plik_lite: File | None = optional("the folder of Planck's plik-lite files")
    quantity: Annotated[Literal["cl", "dl", "dt"], BeforeValidator(_quantity)] | None = optional(
        "Cl, Dl or dT"
    )
    unit: Annotated[str, BeforeValidator(_power_unit)] | None = optional("K, mK or uK")
    covariance: File | None = optional("a square matrix, over TT then TE then EE")
    sky_fraction: Annotated[Positive, Field(le=1)] | None = optional("above 0, and at most 1")
    offsets: File | None = optional("a table of one offset a band")
    spectra: Annotated[list[Name], BeforeValidator(as_list)] = optional("tt, te or ee", list(NAMES))
    lmin: Cut | None = optional("a multipole, or a mapping from tt, te and ee to one")
    lmax: Cut | None = optional("a multipole, or a mapping from tt, te and ee to one")

    def build(self, setting: Setting) -> SpectrumBlock:
        bands = self._read()
        quantity, unit = ("cl", "uK") if self.plik_lite else (self.quantity, self.unit)
        if quantity is None or unit is None:
            raise InputError("'quantity' (Cl, Dl or dT) and 'unit' (K, mK or uK) are required.")
        kept = self._cut(bands)
        layout, windows = _on_flat_powers(bands, kept, is_cl=quantity == "cl")
        # Scale each band so that it reads as a mean of D_l in µK².
        total = windows.sum(axis=1)
        windows = sparse.csr_array(windows.multiply(1 / total[:, None]))
        scale = MICROKELVIN_PER[unit] ** 2 / total
        values, interval = bands.values[kept], None
        if bands.errors is not None:
            interval = values + bands.errors[:, kept] * [[-1], [1]]
        if quantity == "dt":
            values = values * abs(values)
            interval = None if interval is None else interval * abs(interval)
        if self.sky_fraction:
            fiducial = self.fiducial()
            layout.check(fiducial, "the 'fiducial_spectrum'")
            powers = layout.select(fiducial)
            covariance = cosmic_variance(windows, layout.ell, powers, self.sky_fraction)
            covariance_root(covariance, "the cosmic variance of these bands")
        elif bands.covariance is not None:
            covariance = bands.covariance[np.ix_(kept, kept)] * np.outer(scale, scale)
            covariance_root(covariance, "the covariance")
        else:
            assert interval is not None
            covariance = ((interval[1] - interval[0]) * scale / 2) ** 2
        symmetric = interval is None or np.allclose(interval.mean(axis=0), values, 1e-9, 0)
        observed = self.observed(values * scale)
        if interval is not None and not symmetric:
            interval = (interval - values) * scale + observed
        offsets = None if bands.offsets is None else bands.offsets[kept] * scale
        if offsets is not None:
            positive(observed + offsets, "each band power plus its offset")
        return SpectrumBlock(
            **self.identity(setting),
            layout=layout,
            windows=windows,
            values=observed,
            covariance=covariance,
            offsets=offsets,
            interval=None if symmetric else interval,
            quoted_as_amplitude=quantity == "dt",
            sky_fraction=self.sky_fraction,
        )

    def _read(self) -> Bands:
        tables = [name for name in NAMES if getattr(self, name)]
        if sum(map(bool, (tables, self.sacc, self.plik_lite))) != 1:
            raise InputError("give the bands once: as tables (tt, te, ee), 'sacc' or 'plik_lite'.")
        if self.sacc:
            bands = read_sacc(self.sacc, self.tracers)
        else:
            bands = read_plik_lite(self.plik_lite) if self.plik_lite else self._read_tables(tables)
        size = len(bands.values)
        if self.covariance:
            bands = bands._replace(covariance=read_covariance(self.covariance, size))
        if self.offsets:
            offsets = read_table(self.offsets).columns(["offset"])["offset"]
            bands = bands._replace(offsets=shaped(offsets, (size,), self.offsets))
        if self.sky_fraction and (bands.covariance is not None or self.offsets or tables != ["tt"]):
            raise InputError("'sky_fraction' is for a TT table without a covariance or offsets.")
        if bands.covariance is not None or self.sky_fraction:
            if self.quantity == "dt":
                raise InputError(
                    "a covariance needs 'quantity: Dl' or 'Cl'; dT takes error columns."
                )
            return bands._replace(errors=None)
        if bands.errors is None:
            raise InputError("give the errors: as columns in every table, or as 'covariance'.")
        return bands

    def _read_tables(self, names: list[str]) -> Bands:
        parts = [
            _read_bands(getattr(self, name), getattr(self, f"{name}_windows"), self.window_sigma)
            for name in names
        ]
        errors = [errors for _, _, errors in parts if errors is not None]
        return Bands(
            spectrum=np.repeat(names, [len(values) for _, values, _ in parts]),
            windows=stacked([windows for windows, _, _ in parts]),
            values=np.concatenate([values for _, values, _ in parts]),
            errors=np.hstack(errors) if len(errors) == len(parts) else None,
        )

    def _cut(self, bands: Bands) -> np.ndarray:
        """The bands of the chosen spectra whose centres lie within the chosen multipoles."""
        weights = abs(bands.windows)
        centre = weights @ np.arange(weights.shape[1]) / weights.sum(axis=1)
        keep = np.isin(bands.spectrum, self.spectra)
        for cut, outside in ((self.lmin, np.less), (self.lmax, np.greater)):
            for name, limit in (
                cut if isinstance(cut, dict) else dict.fromkeys(NAMES, cut)
            ).items():
                if limit is not None:
                    keep &= ~((bands.spectrum == name) & outside(centre, limit))
        if not keep.any():
            raise InputError("no band is left. Widen 'spectra', 'lmin' or 'lmax'.")
        return np.flatnonzero(keep)


def _read_bands(
    path: Path, windows_path: Path | None, window_sigma: float | None
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray | None]:
    """One spectrum's windows, values and errors."""
    if windows_path and window_sigma:
        raise InputError("give the windows once: as a file, or as 'window_sigma'.")
    place = ["l"] if windows_path or window_sigma else ["lmin", "lmax"]
    tails: list[list[str]] = [[], ["sigma"], ["sigma_minus", "sigma_plus"]]
    columns = read_table(path).columns(*([*place, "value", *tail] for tail in tails))
    values = columns["value"]
    errors = None
    if "sigma" in columns:
        errors = np.tile(positive(columns["sigma"], f"sigma in {path}"), (2, 1))
    elif "sigma_plus" in columns:
        pair = (abs(columns["sigma_minus"]), columns["sigma_plus"])
        errors = np.array([positive(each, f"each error in {path}") for each in pair])
    if windows_path:
        return _read_windows(windows_path, len(values)), values, errors
    if window_sigma:
        return _gaussian_windows(columns["l"], window_sigma, path), values, errors
    first, last = columns["lmin"], columns["lmax"]
    if np.any((first % 1 != 0) | (last % 1 != 0) | (first < LMIN) | (last < first) | (last > 1e5)):
        raise InputError(
            f"the first two columns of {path} must be each band's first and last l, whole and from "
            "2 up. A table that starts with band centres needs a windows file."
        )
    first, last = first.astype(int), last.astype(int)
    tophat = edge_windows(first, last, np.ones(last.max() + 1))
    return sparse.csr_array(tophat.multiply(1 / (last - first + 1)[:, None])), values, errors


def _gaussian_windows(centres: np.ndarray, sigma: float, path: Path) -> sparse.csr_array:
    if centres.min() < LMIN or centres.max() + 5 * sigma > 1e5:
        raise InputError(f"the first column of {path} must be each band's central l, from 2 up.")
    first = np.maximum(np.floor(centres - 5 * sigma), LMIN).astype(int)
    last = np.ceil(centres + 5 * sigma).astype(int)
    windows = edge_windows(first, last, np.ones(last.max() + 1))
    distance = windows.indices - np.repeat(centres, last - first + 1)
    windows.data = np.exp(-((distance / sigma) ** 2) / 2)
    return sparse.csr_array(windows.multiply(1 / windows.sum(axis=1)[:, None]))


def _read_windows(path: Path, count: int) -> sparse.csr_array:
    table = read_array(path)
    table = shaped(table, (len(table), count + 1), path)
    ell, weights = table[:, 0], table[:, 1:]
    if ell[0] % 1 or ell[0] < 0 or np.any(np.diff(ell) != 1):
        raise InputError(f"the first column of {path} must be l, rising in steps of 1.")
    totals = weights[ell >= LMIN].sum(axis=0)
    if np.any((totals < 0.5) | (totals > 2)):
        raise InputError(
            f"the windows in {path} sum to between {totals.min():.3g} and {totals.max():.3g}. "
            "Give the weight of each l in its band's mean, so that each column sums to about 1."
        )
    return sparse.csr_array(np.pad(weights.T, ((0, 0), (int(ell[0]), 0))))


def _on_flat_powers(
    bands: Bands, kept: np.ndarray, is_cl: bool
) -> tuple[Multipoles, sparse.csr_array]:
    """The kept bands' windows, acting on one flat vector of D_l."""
    entries = bands.windows[kept].tocoo()
    used = (entries.col >= LMIN) & (entries.data != 0)
    row, ell, weight = entries.row[used], entries.col[used].astype(int), entries.data[used]
    names = bands.spectrum[kept][row]
    layout = Multipoles({str(name): ell[names == name].max() for name in np.unique(names)})
    column = ell - LMIN
    for name, part in layout.slices.items():
        column[names == name] += part.start
    weight = weight * cl_per_dl(ell) if is_cl else weight
    return layout, sparse.csr_array((weight, (row, column)), shape=(len(kept), len(layout.ell)))
