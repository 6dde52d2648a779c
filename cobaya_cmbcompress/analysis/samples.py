"""Chains on disk, and weighted moments with their Monte Carlo errors."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cobaya.yaml import yaml_load_file
from getdist import MCSamples, chains, loadMCSamples
from scipy import linalg

from ..data.datasets import Source
from ..errors import InputError
from ..host.command import Info
from ..host.space import quiet

BURN_IN = 0.3
_BATCHES = 20
_CONVERGED = 0.05
"""The R−1 asked of a chain that does not record whether it met its own target."""


@dataclass(frozen=True)
class Chain:
    root: Path
    info: Info
    samples: MCSamples
    """Without burn-in, and cooled to the posterior if the chain was tempered."""

    @classmethod
    def load(cls, root: Source, burn_in: float = BURN_IN) -> Chain:
        root = Path(re.sub(r"\.(\d+\.txt|updated\.yaml|input\.yaml)$", "", str(root)))
        updated = Path(f"{root}.updated.yaml")
        if not updated.is_file() or not chains.chainFiles(str(root.absolute()), separator="."):
            raise InputError(f"there is no chain at {root}. Give the 'output' of a Cobaya run.")
        if not 0 <= burn_in < 1:
            raise InputError(f"the burn-in is a fraction from 0 to below 1, not {burn_in}.")
        info = yaml_load_file(str(updated))
        is_raw = "mcmc" in (info.get("sampler") or {}) and not (info.get("post") or {}).get("skip")
        chains.print_load_details = False
        try:
            settings = {"ignore_rows": burn_in * is_raw}
            with quiet():
                samples = loadMCSamples(str(root.absolute()), no_cache=True, settings=settings)
                if (samples.properties.params.get("temperature") or 1) != 1:
                    samples.cool()
        except (ValueError, OSError, chains.WeightedSampleError) as error:
            raise InputError(f"the chain at {root} is empty or damaged ({error}).") from None
        if samples.numrows < 2 * _BATCHES:
            raise InputError(f"the chain at {root} has only {samples.numrows} samples. Run it on.")
        if effective_size(samples.weights) < 5:
            raise InputError(
                f"a few samples hold all the weight of the chain at {root}. Run it on."
            )
        return cls(root, info, samples)

    @property
    def sampled(self) -> list[str]:
        return [name for name, entry in self.info["params"].items() if "prior" in entry]

    def values(self, names: list[str]) -> np.ndarray:
        return np.column_stack([self.samples[name] for name in names])

    def convergence(self) -> tuple[float, bool]:
        """R−1, and whether the chain has converged: by Cobaya's own record, if there is one."""
        root = self.root.with_name(self.root.name.partition(".post.")[0])
        if (checkpoint := Path(f"{root}.checkpoint")).is_file():
            record = yaml_load_file(str(checkpoint))["sampler"]["mcmc"]
            return float(record["Rminus1_last"]), bool(record["converged"])
        values, weights = self.values(self.sampled), self.samples.weights
        parts = np.array_split(np.arange(len(weights)), 4)
        means = [np.average(values[part], axis=0, weights=weights[part]) for part in parts]
        within = np.mean([np.cov(values[part].T, aweights=weights[part]) for part in parts], axis=0)
        spread = linalg.eigvalsh(np.atleast_2d(np.cov(np.transpose(means))), np.atleast_2d(within))
        return float(spread[-1]), bool(spread[-1] < _CONVERGED)

    def thinned(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of about ``count`` evenly spaced steps, and how often each was picked."""
        steps = np.cumsum(self.samples.weights)
        return np.unique(
            np.searchsorted(steps, (np.arange(count) + 0.5) / count * steps[-1]), return_counts=True
        )


def moments(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's mean and standard deviation, shaped (1 + batches, 2, columns).

    The first entry is for all the samples; each other leaves out one run of consecutive samples.
    """
    centred = values - (origin := np.average(values, axis=0, weights=weights))
    terms = weights[:, None, None] * centred[:, None] ** np.arange(3)[:, None]
    batches = np.array([part.sum(axis=0) for part in np.array_split(terms, _BATCHES)])
    sums = batches.sum(axis=0) - np.concatenate([0 * batches[:1], batches])
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, square = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
        return np.stack([origin + mean, np.sqrt(square - mean**2)], axis=1)


def jackknife(estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and Monte Carlo error of a function of ``moments``."""
    return estimates[0], math.sqrt(_BATCHES - 1) * estimates[1:].std(axis=0)


def against(
    own: np.ndarray, reference: np.ndarray, *, paired: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The shift in σ and the width ratio of two sets of ``moments``, and their errors.

    They are ``paired`` if both come from the same samples, so that most of the noise cancels.
    """

    def compared(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shift = (first[:, 0] - second[:, 0]) / second[:, 1]
        return jackknife(np.stack([shift, first[:, 1] / second[:, 1]], axis=1))

    if paired:
        return compared(own, reference)
    value, error = compared(own, reference[:1])
    return value, np.hypot(error, compared(own[:1], reference)[1])


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
