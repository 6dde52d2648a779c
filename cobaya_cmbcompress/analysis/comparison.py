"""The table and the triangle plot that compare finished chains."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import suppress

from cobaya.log import LoggedError, NoLogging
from getdist import plots
from matplotlib import pyplot
from matplotlib.figure import Figure

from ..data.datasets import Source
from ..errors import InputError
from ..host.space import quiet
from .jobs import logged_seconds
from .report import Report, Row, plain, simulated_note, style
from .runs import Run, our_entries, simulated_sets
from .samples import BURN_IN, Chain, against, jackknife, moments
from .survey import Survey

_TIMED_SAMPLES = 20


def compare_chains(
    roots: Sequence[Source],
    *,
    labels: Sequence[str] | None = None,
    entry: str | None = None,
    output: Source | None = None,
    burn_in: float = BURN_IN,
) -> Report:
    """Compare the chains at ``roots`` with the first. ``output`` is a folder for the results."""
    chains = [Chain.load(root, burn_in) for root in roots]
    if labels is None:
        labels = [chain.root.name for chain in chains]
        labels = labels if len(set(labels)) == len(labels) else [str(c.root) for c in chains]
    names = [name for name in chains[0].sampled if all(name in c.sampled for c in chains)]
    if not names:
        raise InputError("these chains have no sampled parameter in common.")
    found = [moments(chain.values(names), chain.samples.weights) for chain in chains]
    rows: list[Row] = []
    note = ""
    with suppress(InputError, LoggedError):  # the chains may have outlived their data
        note = simulated_note(name for chain in chains for name in simulated_sets(chain.info))
    notes = [note, f"Shifts are in σ of {labels[0]}. ± is the Monte Carlo error."]
    for chain, label, own in zip(chains, labels, found, strict=True):
        r_minus_1, converged = chain.convergence()
        if not converged:
            notes.append(f"{label} has NOT converged (R-1 = {r_minus_1:.3g}): do not rely on it.")
        values, errors = jackknife(own)
        shifts, shift_errors = against(own, found[0], paired=own is found[0])
        seconds = _seconds_per_call(chain, entry)
        for index, name in enumerate(names):
            row: Row = {"method": label, "parameter": name}
            columns = zip((*values, *shifts), (*errors, *shift_errors), strict=True)
            for key, (value, error) in zip(_COLUMNS, columns, strict=True):
                row |= {key: float(value[index]), f"{key}_mc_error": float(error[index])}
            rows.append(
                row | {"R-1": r_minus_1, "converged": converged, "ms_per_call": 1e3 * seconds}
            )
    with quiet():
        figure = _triangle(chains, labels, names, note)
    return Report({"summary": rows}, {"triangle": figure}, notes).save(output)


_COLUMNS = ("mean", "error", "shift_sigma", "width_ratio")


def _seconds_per_call(chain: Chain, entry: str | None) -> float:
    """From the chain's log; or else measured on a few of its samples, if its data are at hand."""
    with suppress(InputError, LoggedError), NoLogging(logging.CRITICAL):
        for name in [entry] if entry else our_entries(chain.info)[:1]:
            if (seconds := logged_seconds(chain.root, name)) is not None:
                return seconds
            run = Run(chain.info, name)
            rows = chain.thinned(_TIMED_SAMPLES)[0]
            survey = Survey(run, chain.values(chain.sampled)[rows], run.own)
            return min(survey.evaluate(run.own).seconds for _ in ("warming up", "timed"))
    return math.nan


def _triangle(chains: list[Chain], labels: Sequence[str], names: list[str], note: str) -> Figure:
    plotter = plots.get_subplot_plotter(width_inch=max(5.5, 1.5 * len(names)))
    plotter.settings.legend_frame = False
    plotter.settings.legend_fontsize = 9 + len(names) / 2
    styles = [style(index) for index in range(len(chains))]
    plotter.triangle_plot(
        [chain.samples for chain in chains],
        names,
        filled=[True] + [False] * (len(chains) - 1),
        contour_colors=["#8C8C8C"] + [each["color"] for each in styles[1:]],
        contour_ls=[each["linestyle"] for each in styles],
        line_args=[{"color": each["color"], "ls": each["linestyle"]} for each in styles],
        legend_labels=[plain(label) for label in labels],
        legend_loc="upper right",
    )
    plotter.fig.text(0.5, 1.0, plain(note), fontsize=9, ha="center", va="bottom")
    pyplot.close(plotter.fig)
    return plotter.fig
