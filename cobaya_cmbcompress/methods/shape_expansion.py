"""The exact amplitude-slope surface, plus a Taylor series in the rest of the spectrum's shape.

A block sees a model as its power law (see ``slope_grid``) plus a few smooth modes, with
amplitudes c. The series in c is complete to second order, and to third in the main modes. Its
error is estimated from the first terms left out, and from the part of the model beyond the modes.
Where that passes the tolerance, the blocks that err most are handed to the exact likelihood.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..data.blocks import Block, PixelBlock, TabulatedBlock
from ..data.spectra import Spectra
from ..errors import InputError
from .base import Method, only
from .pixel import PixelTerm
from .shape_tables import CUBIC_MODES, basis_table, monomials, slope_table
from .slope_grid import FINE_SLOPES, MAX_SLOPE, Surface, quintic
from .summary import pixels_of

_FLOOR = 0.003
"""The error of the surface itself, and of single precision."""
_NEARLY = 1.0
_EXCLUDED = 30.0


def _cubic_weights(u: float) -> tuple[float, float, float, float]:
    """Lagrange's weights on the nodes −1, 0, 1 and 2."""
    inner, outer = u * (u - 1) / 6, (u + 1) * (u - 2) / 2
    return inner * (2 - u), outer * (u - 1), -outer * u, inner * (u + 1)


def _combined(errors: Sequence[float]) -> float:
    """The error of a sum over blocks, whose own errors are generous and have either sign."""
    total = sum(errors)
    return min(total, max(1.5 * math.hypot(*errors), total / 2))


class Expansion:
    """One block's series."""

    def __init__(self, block: TabulatedBlock) -> None:
        self.block = block
        self.surface = surface = Surface(block)
        self._basis = block.table("shape/basis", lambda: basis_table(pixels_of(block), surface))
        projection = self._basis["projection"]
        self._matrix = np.vstack([surface.moments, projection])
        # Row 1 of the product with ``_matrix`` becomes the 1 of (1, c).
        on_surface = surface.power_laws(FINE_SLOPES) @ self._matrix.T
        self._on_surface = np.stack([on_surface[:-1], np.diff(on_surface, axis=0)], axis=1)
        # Single precision halves the memory that a call reads, which is most of its time.
        self._matrix, self._on_surface = (
            np.clip(each, -1e30, 1e30).astype(np.float32)
            for each in (self._matrix, self._on_surface)
        )
        self._count = len(self._basis["modes"])
        self._factors = monomials(self._count) + 1
        nodes = self._basis["log_amplitudes"]
        self._first, self._step = float(nodes[1]), float(nodes[1] - nodes[0])
        self._cells = len(nodes) - 3
        self._stencils: dict[int, tuple[np.ndarray, np.ndarray] | None] = {}
        self.nodes = surface.nodes_within(16)
        self.least = min(surface.curve(node).minimum for node in self.nodes)
        """The least value on the surface."""

    def prepare(self, nodes: range) -> None:
        self.surface.prepare(nodes)
        for node in nodes[:-1]:
            self._stencil(node)

    def _slope(self, node: int) -> dict[str, np.ndarray]:
        shape = self.surface.power_laws(node * self.surface.step)
        return self.block.table(
            f"shape/{node}", lambda: slope_table(pixels_of(self.block), self._basis, shape)
        )

    def _stencil(self, node: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The coefficients of the six slopes around ``node``, and its weights for the errors."""
        self._stencils[node] = None
        if min(self.surface.curve(n).minimum for n in (node, node + 1)) < self.least + 50:
            tables = [self._slope(node + offset) for offset in range(-2, 4)]
            coefficients = np.stack([table["coefficients"] for table in tables], axis=1)
            scales = np.maximum(tables[2]["errors"], tables[3]["errors"])
            scales = np.maximum(scales[1:-2], scales[2:-1])
            count, weights = self._count, np.zeros((self._cells, 3, len(self._matrix)), np.float32)
            weights[:, 0, 2 : 2 + count] = scales[:, :count]
            weights[:, 1, 2 + CUBIC_MODES : 2 + count] = scales[:, count + CUBIC_MODES : -1]
            weights[:, 2, 2 + count :] = scales[:, -1:]
            self._stencils[node] = (coefficients.reshape(-1, coefficients.shape[2]), weights)
        return self._stencils[node]

    def __call__(self, powers: np.ndarray, gain: float) -> tuple[float, float]:
        """−2 ln L and its estimated error. Off the tables, the surface's value and infinity."""
        c = self._matrix.dot(powers.astype(np.float32))
        mean, tilted = c.item(0), c.item(1)
        if not 0 < mean * gain < math.inf:
            return math.inf, math.inf
        log_amplitude, slope, index, part = self.surface.locate(mean, tilted)
        c *= math.exp(-log_amplitude)
        start, change = self._on_surface[index]
        c -= start + part * change
        c[1] = 1
        log_amplitude += math.log(gain)
        value = self.surface(log_amplitude, slope)
        node, along_slope = divmod(slope / self.surface.step, 1)
        cell, along_amplitude = divmod((log_amplitude - self._first) / self._step, 1)
        node, cell = int(node), int(cell)
        if not 0 <= cell < self._cells or abs(slope) >= MAX_SLOPE - 1e-9:
            return value, math.inf
        stencil = self._stencils[node] if node in self._stencils else self._stencil(node)
        if stencil is None:
            return value, math.inf
        factors = c.take(self._factors)
        grid = stencil[0][6 * cell : 6 * cell + 24].dot(factors[0] * factors[1] * factors[2])
        series = np.dot(_cubic_weights(along_amplitude), grid.reshape(4, 6)).tolist()
        fourth, minor, beyond = stencil[1][cell].dot(c * c).tolist()
        a, b, d, e, f, g = series
        roughness = abs(a - 5 * b + 10 * (d - e) + 5 * f - g)
        error = fourth**2 + math.sqrt(fourth * minor) / 6 + 2 * math.sqrt(beyond) + beyond
        return value + quintic(series, along_slope), error + roughness / 200 + _FLOOR


class ShapeExpansion(Method):
    """−2 ln L to within ``tolerance``, summed over blocks."""

    def __init__(self, blocks: Sequence[Block], *, tolerance: float = 0.1) -> None:
        tabulated = only(TabulatedBlock, blocks, "ShapeExpansion")
        super().__init__(tabulated)
        self.tolerance = tolerance
        self.expansions = [Expansion(block) for block in tabulated]
        for expansion in self.expansions:
            expansion.prepare(expansion.nodes)
        self._exact: dict[int, PixelTerm] = {}
        self.calls = 0
        self.handed_over = 0
        """The number of calls in which the tables did not suffice."""

    def complete_tables(self) -> None:
        for expansion in self.expansions:
            expansion.prepare(expansion.surface.nodes_within(math.inf, MAX_SLOPE + 1e-6))

    def _terms(self, spectra: Spectra, gains: Sequence[float]) -> list[float]:
        values, errors = [], []
        for expansion, gain in zip(self.expansions, gains, strict=True):
            value, error = expansion(expansion.block.multipoles.select(spectra), gain)
            values.append(value)
            errors.append(error)
        self.calls += 1
        if not _combined(errors) <= self.tolerance:
            self.handed_over += 1
            self._hand_over(spectra, gains, values, errors)
        return values

    def _hand_over(
        self, spectra: Spectra, gains: Sequence[float], values: list[float], errors: list[float]
    ) -> None:
        share = self.tolerance / (4 * len(values))
        for index in np.argsort(errors)[::-1]:
            block = self.blocks[index]
            if not isinstance(block, PixelBlock):
                continue
            if index not in self._exact:
                self._exact[index] = PixelTerm(block, dense=share == 0)
            values[index] = self._exact[index](
                gains[index] * block.multipoles.select(spectra), share
            )
            errors[index] = share
            if _combined(errors) <= self.tolerance:
                return
        self._without_pixels(values, errors)

    def _without_pixels(self, values: list[float], errors: list[float]) -> None:
        """Keep a value that the tables nearly hold, reject an excluded model, or else stop."""
        if _combined(errors) <= max(self.tolerance, _NEARLY):
            return
        rises = [value - each.least for value, each in zip(values, self.expansions, strict=True)]
        worst = int(np.argmax(errors))
        # Changing the shape can win back only part of what amplitude and slope have lost.
        if (
            sum(max(r - e, 0) if e < math.inf else r for r, e in zip(rises, errors, strict=True))
            <= _EXCLUDED
        ):
            raise InputError(
                f"the exported tables of {self.blocks[worst].label} cannot follow a model that "
                "the data do not exclude. Narrow the prior, or use the original data set."
            )
        values[worst] = math.inf
