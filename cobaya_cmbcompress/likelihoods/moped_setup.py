"""MOPED's vectors from the run's own theory: the fiducial, the derivatives, and a test of both."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.cache import Arrays
from ..data.spectra import Spectra
from ..errors import InputError
from ..host.best_fit import Fit, best_fit
from ..host.outputs import Outputs
from ..host.space import Space
from ..methods import BandPowers, compress
from ..methods.moped import Model

_DIGITS = 8
_AGREEMENT = 0.005
_HALVINGS = 5
_NO_EFFECT = 1e-5
"""A step that changes the band powers by fewer σ than this does not move them."""


@dataclass(frozen=True)
class Setup:
    full: BandPowers
    space: Space
    """Of the sampled parameters that the theory takes or that scale the spectra."""
    slow: np.ndarray
    """The indices of the sampled parameters that the theory takes."""
    theory: Callable[[Sequence[Mapping[str, float]]], list[Outputs | None]]
    gains: Callable[[Spectra, Mapping[str, float]], list[float]]

    def _outputs(self, points: Sequence[np.ndarray]) -> list[Outputs | None]:
        return self.theory([self.space.inputs(point) for point in points])

    def _with_gains(self, point: np.ndarray, outputs: Outputs) -> Model:
        return outputs, self.gains(outputs, self.space.inputs(point))

    def models(self, points: Sequence[np.ndarray]) -> list[Model | None]:
        pairs = zip(points, self._outputs(points), strict=True)
        return [self._with_gains(point, outputs) if outputs else None for point, outputs in pairs]

    def _score(self, point: np.ndarray, outputs: Outputs) -> float:
        penalty = self.space.penalty(point)
        return penalty + (penalty < math.inf and self.full.chi2(*self._with_gains(point, outputs)))

    def peak(self, start: np.ndarray) -> Fit:
        return best_fit(self.space, start, self.slow, self._outputs, self._score)

    def fiducial(self, given: Mapping[str, float], start: np.ndarray) -> np.ndarray:
        """The point that was given, completed from the best fit if need be."""
        names = self.space.names
        if not given.keys() >= set(names):
            # Rounded, so that the copy stored with the chain is the same number.
            best = [float(f"{value:.{_DIGITS}g}") for value in self.peak(start).point]
            given = dict(zip(names, self.space.clipped(np.array(best)), strict=True)) | dict(given)
        return np.array([given[name] for name in names])

    def _step(
        self, point: np.ndarray, index: int, size: float, fixed: BandPowers
    ) -> tuple[Model, Model]:
        """The models to either side, for a step that agrees with one twice as long."""
        trials: list[tuple[float, np.ndarray, Model, Model]] = []
        for halving in range(_HALVINGS + 1):
            move = np.eye(len(point))[index] * size / 2**halving
            ends = self.space.clipped(np.array([point - move, point + move]))
            low, high = self.models(list(ends))
            if low is None or high is None:  # at the edge of the models, take one side
                ends = np.array([ends[0] if low else point, ends[1] if high else point])
                low, high = self.models(list(ends))
            if low and high and (length := ends[1, index] - ends[0, index]):
                slope = fixed.whiten(fixed.residuals(*high) - fixed.residuals(*low)) / length
                change = np.linalg.norm(slope - trials[-1][1]) if trials else math.inf
                trials.append(
                    (change / (np.linalg.norm(slope) + _NO_EFFECT / size), slope, low, high)
                )
                if trials[-1][0] < _AGREEMENT:
                    break
        if not trials or (best := min(trials, key=lambda trial: trial[0]))[0] > 0.3:
            raise InputError(
                f"the spectra have no steady derivative in '{self.space.names[index]}' at "
                f"{self.space.inputs(point)}. Raise the theory's accuracy, or use BandPowers."
            )
        return best[2], best[3]

    def compression(
        self, fiducial: np.ndarray, parameters: list[str] | None, *, extra_vectors: bool
    ) -> Arrays:
        space, (model,) = self.space, self.models([fiducial])
        if model is None:
            raise InputError(
                f"the theory has no model at the 'fiducial', {space.inputs(fiducial)}."
            )
        peak = self.peak(space.clipped(fiducial))
        fixed = self.full.with_covariance_at(*model)
        sizes = np.minimum(np.sqrt(peak.covariance.diagonal()), 0.05 * space.widths)
        steps = {}
        for index in range(len(fiducial)):
            low, high = self._step(fiducial, index, sizes[index], fixed)
            change = fixed.whiten(fixed.residuals(*high) - fixed.residuals(*low))
            if np.linalg.norm(change) > _NO_EFFECT:
                steps[space.names[index]] = (low, high)
        _check_parameters(parameters, list(steps))
        order = [name for name in parameters or steps if name in steps]
        # The region in which the compression is used holds all but 1e-4 of a Gaussian posterior.
        count = len(fiducial)
        radius = math.sqrt(count + 5 * math.sqrt(2 * count) + 7)
        points = [
            *space.around(peak.point, peak.covariance, 2 * count + 10),
            *space.around(peak.point, 0.7 * radius**2 / count * peak.covariance, 2 * count + 10),
        ]
        found = compress(
            self.full,
            model,
            [steps[name] for name in order],
            peak=self._with_gains(peak.point, peak.outputs),
            probes=[probe for probe in self.models(points) if probe],
            extra_vectors=extra_vectors,
        )
        arrays = found._asdict() | {
            "names": np.array(space.names, dtype=str),
            "order": np.array(order, dtype=str),
            "fiducial": fiducial,
            "peak": peak.point,
            "to_region": np.linalg.inv(np.linalg.cholesky(peak.covariance)) / radius,
        }
        return {name: np.asarray(value) for name, value in arrays.items()}


def _check_parameters(listed: list[str] | None, moving: list[str]) -> None:
    if listed is not None and (missing := [name for name in moving if name not in listed]):
        raise InputError(
            f"{missing} are sampled and move the spectra, but are missing from 'parameters', and "
            "MOPED is blind to what it is not built for. Add them, or leave 'parameters' out."
        )
