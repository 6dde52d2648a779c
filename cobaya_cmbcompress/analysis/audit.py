"""Each method's error against the exact likelihood, from one chain or a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..data.blocks import Block, PixelBlock, SpectrumBlock
from ..data.datasets import Source
from ..errors import InputError
from ..methods.summary import Summary
from .examples import located
from .report import Report, Row, new_figure, plain, style
from .runs import Run, RunSource, Variant
from .samples import BURN_IN, Chain, against, effective_size, moments
from .survey import Axes, Grid, Survey, Values

_NEAR_PEAK = 16.0
_LEAST_SIZE = 50
"""The effective sample size below which reweighting gives no verdict."""


def exact_variant(run: Run, tolerance: float) -> Variant:
    if all(isinstance(block, PixelBlock) for block in run.blocks):
        return Variant("Pixel", {"tolerance": tolerance})
    if all(isinstance(block, PixelBlock | SpectrumBlock) for block in run.blocks):
        return Variant("BandPowers")
    raise InputError("an exported file has no exact likelihood. Audit the original data set.")


def audit(
    source: RunSource,
    methods: Sequence[str] | None = None,
    *,
    entry: str | None = None,
    tolerance: float = 0.1,
    samples: int = 1000,
    axes: Axes | None = None,
    output: Source | None = None,
    burn_in: float = BURN_IN,
) -> Report:
    """Audit ``methods`` on a chain, if ``source`` is its root, or else on a grid of the input.

    ``tolerance`` is the largest error in −2 ln L that you accept, within Δ < 16.
    """
    if not tolerance > 0 or samples < 2 * _LEAST_SIZE:
        raise InputError(f"give a positive tolerance, and at least {2 * _LEAST_SIZE} samples.")
    is_chain = isinstance(source, str | Path) and (
        not located(source).is_file() or str(source).endswith((".txt", ".updated.yaml"))
    )
    if isinstance(source, str | Path) and is_chain:
        chain = Chain.load(source, burn_in)
        run = Run(chain.info, entry)
        rows, picks = chain.thinned(samples)
        points = chain.values(chain.sampled)[rows]
        log_density = -chain.samples.loglikes[rows] - np.log(picks)
    else:
        run = Run(source, entry)
        points = Grid(run, axes).points
        log_density = np.zeros(len(points))
    variants, reference = run.variants(methods), exact_variant(run, min(tolerance / 20, 0.005))
    survey = Survey(run, points, run.quick)

    def weights_of(values: Values) -> np.ndarray:
        logarithm = -(values.chi2 + survey.rest) / 2 - log_density
        return np.exp(logarithm - logarithm.max())

    exact = survey.evaluate(reference, by_block=True)
    weights = weights_of(exact)
    report = Report({"methods": [], "shifts": [], "blocks": [], "modes": []})
    for variant in variants:
        values = survey.evaluate(variant, by_block=True)
        own = weights_of(values)
        # Either posterior's peak counts, so that a false one is seen.
        near = _near(exact.chi2 + survey.rest) | _near(values.chi2 + survey.rest)
        size = min(effective_size(weights), effective_size(own))
        enough = size >= (_LEAST_SIZE if is_chain else 2 ** points.shape[1])
        report.tables["methods"].append(
            {"method": variant.label, **_errors(values.chi2, exact.chi2, weights, near)}
            | {"effective_samples": round(size), "ms_per_call": 1e3 * values.seconds}
        )
        if not enough:
            report.notes.append(
                f"No verdict on {variant.label}: its effective sample size is only {size:.0f}. "
                + ("Audit more samples, or its own chain." if is_chain else "Refine the grid.")
            )
        report.tables["methods"][-1]["verdict"] = _verdict(
            report.tables["methods"][-1], enough, tolerance
        )
        shifts, errors = against(moments(points, own), moments(points, weights), paired=True)
        shifts, errors = (shifts, errors * is_chain) if enough else (shifts * np.nan,) * 2
        for index, name in enumerate(survey.names):
            row: Row = {"method": variant.label, "parameter": name}
            for key, value, error in zip(
                ("shift_sigma", "width_ratio"), shifts, errors, strict=True
            ):
                row |= {key: float(value[index]), f"{key}_mc_error": float(error[index])}
            report.tables["shifts"].append(row)
        for label, terms in values.by_block.items():
            found = _errors(terms, exact.by_block[label], weights, near)
            report.tables["blocks"].append({"method": variant.label, "block": label, **found})
    report.tables["modes"] = [_modes(block) for block in run.blocks]
    report.notes += [
        run.note,
        f"Errors are in -2 ln L against {reference.label}, after a constant.",
    ]
    report.notes.append(_recommendation(report.tables["methods"], tolerance))
    report.figures["accuracy_speed"] = _plot(report.tables["methods"], tolerance, run.note)
    return report.save(output)


def _near(total: np.ndarray) -> np.ndarray:
    return total < total.min() + _NEAR_PEAK


def _errors(values: np.ndarray, exact: np.ndarray, weights: np.ndarray, near: np.ndarray) -> Row:
    error, weights = values[near] - exact[near], weights[near]
    if not np.isfinite(error).all():
        return {"largest_error": math.inf, "rms_error": math.inf}
    error -= np.average(error, weights=weights)
    rms = math.sqrt(np.average(error**2, weights=weights))
    return {"largest_error": float(np.abs(error).max()), "rms_error": rms}


def _verdict(row: Row, enough: bool, tolerance: float) -> str:
    if not enough:
        return "none"
    return "meets" if row["largest_error"] <= tolerance else "misses"


def _recommendation(rows: list[Row], tolerance: float) -> str:
    passing = [row for row in rows if row["verdict"] == "meets"]
    if not passing:
        return f"No method audited is known to be within {tolerance:g}."
    best = min(passing, key=lambda row: row["ms_per_call"])
    return f"The cheapest method within {tolerance:g} is {best['method']}."


def _modes(block: Block) -> Row:
    """How many independent changes of the spectrum, each of order 100%, the data would see."""
    if isinstance(block, PixelBlock):
        strength = Summary(block).spectral_modes().strength
    else:
        assert isinstance(block, SpectrumBlock)
        covariance = block.covariance if block.covariance.ndim == 2 else np.diag(block.covariance)
        relative = np.linalg.inv(covariance) * np.outer(block.values, block.values)
        strength = np.sqrt(np.abs(np.linalg.eigvalsh(relative)))
    counts = {f"modes_above_{level}_sigma": int(np.sum(strength > level)) for level in (1, 3)}
    return {"block": block.title, **counts}


def _plot(rows: list[Row], tolerance: float, note: str) -> Figure:
    figure = new_figure(6.8, title=note)
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="Time per call [ms]")
    axes.set_ylabel(r"Largest error in $-2\ln L$")
    axes.axhline(tolerance, color="grey", linestyle=":", label="Tolerance")
    for index, row in enumerate(rows):
        place = (row["ms_per_call"], max(row["largest_error"], 1e-4))
        marker = "osD^vP"[index % 6]
        axes.plot(*place, marker, color=style(index)["color"], label=plain(row["method"]))
    figure.legend(loc="outside right center", fontsize=8)
    return figure
