"""The tables of ``ShapeExpansion``: Taylor coefficients about each power law.

For a change A Σ_k c_k e_k of the spectrum, let X = C^(−1/2) δS C^(−1/2) and x = C^(−1/2) d. Then

    δ(−2 ln L) = (tr X − xᵀXx) − (½ tr X² − xᵀX²x) + (⅓ tr X³ − xᵀX³x) − ...

In the eigenbasis of one slope's signal, C is diagonal at every amplitude.
"""

from __future__ import annotations

import math
from functools import cache
from itertools import combinations_with_replacement, permutations

import numpy as np
from scipy import linalg

from ..data.blocks import PixelBlock
from ..data.cache import Arrays
from .slope_grid import Surface
from .summary import Summary, total_traces

_MOST_MODES = 30
CUBIC_MODES = 7
_LEAST_SIGNAL_TO_NOISE = 3e-3
_WIDEST_CELL = 0.4
"""In ln A."""
_RISE = 60.0
"""The amplitudes in the table reach this Δ."""
_PROBES = 32


@cache
def monomials(count: int) -> np.ndarray:
    """Three rows of indices into (1, c_1, ..., c_count): the factors of each term."""
    modes = range(1, count + 1)
    terms = [(0, 0, k) for k in modes] + [
        (0, *jk) for jk in combinations_with_replacement(modes, 2)
    ]
    return np.array([*terms, *combinations_with_replacement(modes[:CUBIC_MODES], 3)]).T.copy()


def basis_table(block: PixelBlock, surface: Surface) -> Arrays:
    """The modes e_k, the map from D_l to their amplitudes, and the amplitudes to tabulate."""
    summary = Summary(block)
    centre, slope, _, _ = surface.locate(*(surface.moments @ summary.powers))
    power_laws = math.exp(centre) * surface.power_laws(slope + np.linspace(-0.6, 0.6, 7))
    strength, modes, projection = summary.spectral_modes(power_laws / 3)
    count = int(np.clip(np.sum(strength > _LEAST_SIGNAL_TO_NOISE), 1, _MOST_MODES))
    ends = np.array(summary.curve.interval(_RISE)) / summary.amplitude
    low, high = np.log(np.clip(ends, math.exp(-4), math.exp(3))) + np.array([-0.3, 0.3])
    cells = max(math.ceil((high - low) / _WIDEST_CELL), 8)
    scale = math.exp(centre)
    return {
        "modes": modes[:count] / scale,
        "projection": projection[strength > 1e-3 * strength[count - 1]] * scale,
        "log_amplitudes": centre + low + (high - low) * np.arange(-1, cells + 2) / cells,
        "traces": modes[:count] @ total_traces(block) / scale,
        "centre": np.asarray(centre),
    }


def slope_table(block: PixelBlock, basis: Arrays, shape: np.ndarray) -> Arrays:
    """At each amplitude of ``shape``: the coefficients of the ``monomials``, and error scales."""
    strength, data, matrices, weak = _strong_modes(block, basis, shape)
    count, size = len(matrices), len(data)
    # Traces of third order come from a few signed combs: exact for small blocks, and close for
    # large ones, where X is largest near its diagonal.
    combs = np.zeros((size, min(size, _PROBES)))
    signs = np.random.default_rng(0).choice([-1, 1], size)
    combs[np.arange(size), np.arange(size) % _PROBES] = signs
    orderings = [set(permutations(term)) for term in monomials(count).T.tolist()]
    owner = np.repeat(np.arange(len(orderings)), [len(each) for each in orderings])
    places = tuple(np.array([index for each in orderings for index in each]).T)
    coefficients, errors = [], []
    for log_amplitude in basis["log_amplitudes"]:
        amplitude = math.exp(log_amplitude)
        root = (1 + amplitude * strength) ** -0.5
        scaled = matrices * (amplitude * np.outer(root, root)).astype(matrices.dtype)
        tensor, fourth, norms = _series(scaled, root * data, combs)
        tensor[0, 0, 1:] += amplitude * weak
        coefficients.append(np.bincount(owner, tensor[places]))
        # Modes beyond the basis are about as visible here as the last ones in it.
        beyond = max(math.exp(2 * (log_amplitude - basis["centre"])) / 4, norms[-3:].max() / 2)
        errors.append(np.r_[np.sqrt(fourth), norms, beyond])
    return {
        "coefficients": np.array(coefficients, dtype=np.float32),
        "errors": np.array(errors, dtype=np.float32),
    }


def _strong_modes(
    block: PixelBlock, basis: Arrays, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Signal-to-noise, data and each mode's signal in the eigenbasis, and the traces left out.

    Weak eigenmodes matter to first order alone. One direction, along their data, carries that
    order of the quadratic form; their trace carries that of the determinant.
    """
    data, signal, _, _ = block.whitened
    covariance = signal.covariance(shape)
    typical = math.exp(basis["centre"])
    precision = np.float32 if typical * np.linalg.norm(covariance) < 3e3 else np.float64
    strength, vectors = linalg.eigh(covariance.astype(precision), driver="evd")
    strength, data = np.maximum(strength.astype(float), 0), vectors.T @ data
    weak = int(np.sum(np.cumsum((typical * strength) ** 2) < 1e-3))
    if weak > 1 and (norm := np.linalg.norm(data[:weak])) > 0:
        along = data[:weak] / norm
        vectors = np.column_stack([vectors[:, :weak] @ along, vectors[:, weak:]]).astype(precision)
        strength, data = (
            np.r_[strength[:weak] @ along**2, strength[weak:]],
            np.r_[norm, data[weak:]],
        )
    matrices = np.array(list(signal.projections(vectors, basis["modes"])))
    traces = basis["traces"]
    return strength, data, matrices, traces - np.einsum("kii->k", matrices, dtype=float)


def _series(
    scaled: np.ndarray, data: np.ndarray, combs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The series as a cubic form in (1, c); and for each mode, its fourth order and tr X²."""
    count, size = scaled.shape[:2]
    cubic = min(count, CUBIC_MODES)
    flat = scaled.reshape(count, -1)
    gram = flat @ flat.T
    once = scaled @ np.column_stack([data, combs]).astype(scaled.dtype)
    on_data = once[:, :, 0].astype(float)
    tensor = np.zeros((count + 1,) * 3)
    tensor[0, 0, 1:] = np.einsum("kii->k", scaled, dtype=float) - on_data @ data
    tensor[0, 1:, 1:] = on_data @ on_data.T - gram / 2
    weighted = (once[:cubic] * np.r_[-1, np.full(combs.shape[1], 1 / 3)]).reshape(cubic, -1)
    side_by_side = once[:cubic].transpose(1, 0, 2).reshape(size, -1)
    for j in range(cubic):
        twice = (scaled[j] @ side_by_side).reshape(size, cubic, -1).transpose(1, 0, 2)
        tensor[1 : cubic + 1, j + 1, 1 : cubic + 1] = weighted @ twice.reshape(cubic, -1).T
    fourth = np.square(scaled @ once).sum(axis=1)
    return tensor, fourth[:, 0] + fourth[:, 1:].sum(axis=1) / 4, gram.diagonal()
