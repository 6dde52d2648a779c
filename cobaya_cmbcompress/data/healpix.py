"""HEALPix maps: reading, degrading and pixel windows. In memory they are NESTED, with NaN gaps."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits
from scipy.special import legendre_p_all

from ..errors import InputError, suggestion


@dataclass(frozen=True)
class Header:
    nside: int
    nested: bool
    explicit: bool
    """Whether the file lists its pixels by index, as partial-sky files do."""
    field: int
    unit: str | None
    frame: str | None


def read_header(path: Path, column: int | str = 0, ordering: str | None = None) -> Header | None:
    """What a FITS file's header says of one map column, or None if it is not HEALPix."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*truncated")
            with fits.open(path) as file:
                header, columns = file[1].header, file[1].columns
    except (OSError, IndexError, AttributeError, Warning) as error:
        raise InputError(
            f"{path} is truncated or is not a FITS table ({error}). Copy it again."
        ) from None
    if "NSIDE" not in header and header.get("PIXTYPE") != "HEALPIX":
        return None
    explicit = header.get("INDXSCHM", "").strip() == "EXPLICIT" or header.get("OBJECT") == "PARTIAL"
    maps = list(columns)[explicit:]
    names = [each.name.upper() for each in maps]
    field = names.index(str(column).upper()) if str(column).upper() in names else column
    if not isinstance(field, int) or field >= len(maps):
        raise InputError(f"{path} has no column {column!r}. {suggestion(str(column), names)}")
    ordering = (ordering or header.get("ORDERING", "")).strip().lower()
    if not ordering.startswith(("ring", "nest")) or "NSIDE" not in header:
        raise InputError(
            f"{path} lacks NSIDE or ORDERING in its header. "
            "Save it with healpy.write_map, or give 'ordering: ring' or 'ordering: nested'."
        )
    unit = (maps[field].unit or "").strip()
    frame = str(header.get("COORDSYS", "")).strip().upper()[:1].replace("Q", "C")
    return Header(
        nside=int(header["NSIDE"]),
        nested=ordering.startswith("nest"),
        explicit=explicit,
        field=field,
        unit=None if unit.lower() in ("", "unknown") else unit,
        frame=frame if frame in ("G", "C") else None,
    )


def estimate_used_pixels(path: Path, header: Header) -> float:
    """Roughly how many pixels are neither zero nor missing, without reading them all."""
    with fits.open(path) as file:
        column = file[1].data.field(header.field + header.explicit)
        stride = 1 + len(column) // 1000
        sample = column[::stride]
        return stride * np.sum((sample != 0) & np.isfinite(sample) & ~hp.mask_bad(sample))


def read_map(path: Path, header: Header) -> np.ndarray:
    values = hp.read_map(path, field=header.field, nest=None, dtype=np.float64)
    values[hp.mask_bad(values) | ~np.isfinite(values)] = np.nan
    return values if header.nested else hp.reorder(values, r2n=True)


def check_ordering(values: np.ndarray, path: Path, header: Header) -> None:
    """Raise if the map is clearly smoother when read in the other ordering."""
    if header.nside < 8:
        return
    if not header.nested:
        # Runs of a RING file share a latitude, so the Galaxy would look smooth in either ordering.
        values = np.clip(values, *np.nanpercentile(values, [5, 95]))
        ring = hp.pix2ring(header.nside, np.arange(len(values)), nest=True)
        totals, counts = (
            np.bincount(ring, each) for each in (np.nan_to_num(values), np.isfinite(values))
        )
        values = values - (totals / np.maximum(counts, 1))[ring]
    other = hp.reorder(values, r2n=True) if header.nested else hp.reorder(values, n2r=True)
    rough, smooth = _roughness(values), _roughness(other)
    if smooth < rough * (1 - 12 / math.sqrt(np.isfinite(values).sum())):
        read_as, likely = ("nested", "ring") if header.nested else ("ring", "nested")
        raise InputError(
            f"{path} was read as {read_as.upper()}, but neighbouring pixels agree better as "
            f"{likely.upper()}. Its header is probably wrong: give 'ordering: {likely}'."
        )


def _roughness(nested: np.ndarray) -> float:
    """The median difference between the north and south, and east and west, quarters of a pixel."""
    quarters = nested.reshape(-1, 4)
    steps = np.abs(quarters[:, :2] - quarters[:, :1:-1])
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if steps.size else math.inf


def resampled(values: np.ndarray, nside: int) -> np.ndarray:
    """The mean of the valid values in each larger pixel, or each value over smaller ones."""
    size = 12 * nside**2
    if size >= len(values):
        return np.repeat(values, size // len(values))
    groups = values.reshape(size, -1)
    valid = np.isfinite(groups)
    with np.errstate(invalid="ignore"):
        return groups.sum(axis=1, where=valid) / valid.sum(axis=1)


def directions(nside: int, pixels: np.ndarray) -> np.ndarray:
    return np.column_stack(hp.pix2vec(nside, pixels, nest=True))


def ring_order(nside: int, pixels: np.ndarray) -> np.ndarray:
    """The RING index of each NESTED pixel."""
    return hp.nest2ring(nside, pixels)


def smoothed(values: np.ndarray, transfer: np.ndarray, nside: int) -> np.ndarray:
    """The map with its a_lm multiplied by ``transfer``, at the pixel centres of ``nside``."""
    lmax = len(transfer) - 1
    alm = hp.map2alm(hp.reorder(values, n2r=True), lmax=lmax, iter=3)
    return hp.reorder(hp.alm2map(hp.almxfl(alm, transfer), nside, lmax=lmax), r2n=True)


def pixel_window(nside: int, lmax: int) -> np.ndarray:
    """w_l from l = 0, where w_l² is the mean of P_l over pairs of points within one pixel."""
    side = 8
    size = 12 * nside**2
    # By symmetry one polar and one equatorial base pixel hold every shape, in the ratio 2 to 1.
    chosen = np.unique(np.linspace(0, size // 12 - 1, 256).round().astype(np.int64))
    pixels = np.concatenate([chosen, chosen, chosen + size // 3])
    points = directions(nside * side, (pixels[:, None] * side**2 + np.arange(side**2)).ravel())
    points = points.reshape(len(pixels), side**2, 3)
    points -= points.mean(axis=1, keepdims=True)
    squares = np.square(points).sum(axis=-1)
    chord2 = squares[:, :, None] + squares[:, None] - 2 * points @ points.transpose(0, 2, 1)
    counts, edges = np.histogram(chord2, bins=512)
    totals = np.histogram(chord2, bins=edges, weights=chord2)[0]
    cosines = 1 - totals[counts > 0] / counts[counts > 0] / 2
    window2 = legendre_p_all(lmax, cosines)[0] @ counts[counts > 0] / counts.sum()
    # The sub-pixels have a window too, which is this one at l/side: Gaussian, to good accuracy.
    ell = np.arange(lmax + 1)
    window2 *= np.exp(-ell * (ell + 1) * chord2.mean() / 4 / (side**2 - 1))
    return np.sqrt(np.maximum(window2, 0))
