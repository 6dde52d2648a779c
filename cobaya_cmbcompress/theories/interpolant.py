"""Interpolation between scattered nodes, with a measure of how far a point is from being known.

It is kriging with the polyharmonic kernel −r⁵, an exact quadratic and a damped cubic.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist


class Kernel(NamedTuple):
    scales: np.ndarray
    """What each coordinate is multiplied by."""
    cubic: float = 1.0
    noise: float = 1e-10
    """The variance of the code's own numerical noise, on the kernel's scale."""


def quadratic_terms(dimensions: int) -> int:
    return (dimensions + 1) * (dimensions + 2) // 2


class Interpolant:
    def __init__(self, nodes: np.ndarray, kernel: Kernel) -> None:
        self.nodes, self.kernel = nodes, kernel
        self._scaled = nodes * kernel.scales
        self._pairs = np.triu_indices(nodes.shape[1] + 1)
        count = len(nodes)
        rows = self._rows(nodes)[0]
        system = np.zeros((rows.shape[1],) * 2)
        system[:count], system[count:, :count] = rows, rows[:, count:].T
        # The small term on the polynomial keeps the system regular when the nodes cannot fix it.
        system[np.diag_indices_from(system)] += np.where(
            np.arange(len(system)) < count, kernel.noise, -1e-14
        )
        self._factors = lapack.dgetrf(system)[:2]

    def _rows(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's kernel values and polynomial terms, squared distances, and own variance."""
        scaled = points * self.kernel.scales
        squared = cdist(scaled, self._scaled, "sqeuclidean")
        dots = scaled @ self._scaled.T
        kernel = self.kernel.cubic * dots * dots * dots - squared * squared * np.sqrt(squared)
        padded = np.ones((len(points), points.shape[1] + 1))
        padded[:, 1:] = scaled
        polynomial = padded.take(self._pairs[0], axis=1) * padded.take(self._pairs[1], axis=1)
        own = self.kernel.cubic * (scaled * scaled).sum(axis=1) ** 3 + self.kernel.noise
        return np.concatenate([kernel, polynomial], axis=1), squared, own

    def weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each point: the nodes' weights, its squared distances to them, and its variance."""
        rows, squared, own = self._rows(points)
        solved = lapack.dgetrs(*self._factors, rows.T)[0].T
        variance = np.abs(own - (solved * rows).sum(axis=1))
        return solved[:, : len(self.nodes)], squared, variance

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix from values to the error at each node without it, and the variances there."""
        count = len(self.nodes)
        inverse = lapack.dgetrs(*self._factors, np.eye(len(self._factors[0]), count))[0][:count]
        return inverse / inverse.diagonal()[:, None], 1 / np.abs(inverse.diagonal())


def tuned(nodes: np.ndarray, values: np.ndarray, kernel: Kernel) -> tuple[float, Kernel]:
    """The least loss, and its kernel, from changing one setting of ``kernel`` at a time.

    The loss is the mean logarithm of the squared error with which the nodes predict one another.
    """

    def loss(trial: Kernel) -> float:
        errors = Interpolant(nodes, trial).left_out()[0] @ values
        return float(np.log(np.square(errors).sum(axis=1) + 1e-300).mean())

    def neighbours(now: Kernel, setting: int) -> list[Kernel]:
        if setting == -2:
            return [now._replace(cubic=float(np.clip(now.cubic * f, 1e-3, 1e4))) for f in (0.1, 10)]
        if setting == -1:
            return [now._replace(noise=float(np.clip(now.noise * f, 1e-11, 1))) for f in (0.03, 30)]
        axis = np.arange(len(now.scales)) == setting
        return [
            now._replace(scales=np.clip(now.scales * f**axis, 0.02, 0.5)) for f in (0.7, 1 / 0.7)
        ]

    best = loss(kernel)
    for setting in [-2, -1, *range(nodes.shape[1])] * 2:
        for trial in neighbours(kernel, setting):
            if (value := loss(trial)) < best - 0.04:
                kernel, best = trial, value
    return best, kernel
