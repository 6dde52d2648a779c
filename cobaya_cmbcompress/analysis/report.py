"""Tables and figures, as they are printed and saved."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data.cache import atomic_path
from ..data.datasets import Source

Row = dict[str, Any]
COLOURS = ["#222222", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
"""Okabe and Ito's, which colour-blind readers can tell apart."""
DASHES = ["-", "--", "-.", ":"]
POWER_LABEL = r"$\delta T = \sqrt{D_\ell}$ [$\mu$K]"


def style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def plain(text: str) -> str:
    """A user's text, which matplotlib will then neither typeset as mathematics nor hide."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def simulated_note(names: Iterable[str]) -> str:
    """A caption that names the simulated data sets, if there are any."""
    listed = ", ".join(dict.fromkeys(names))
    return f"Simulated data: {listed}" if listed else ""


def new_figure(width: float = 5.2, height: float = 4.0, title: str = "") -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(plain(title), fontsize=9)
    return figure


def save_figure(figure: Figure, path: Source) -> None:
    """Save ``path``; a PNG gets a PDF beside it."""
    path = Path(path)
    for each in [path, *[path.with_suffix(".pdf")] * (path.suffix == ".png")]:
        with atomic_path(each) as partial:
            figure.savefig(partial, format=each.suffix[1:] or "png", dpi=150, bbox_inches="tight")


def cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def with_error(value: float, error: float) -> str:
    """A value and its error, to the error's second digit."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return cell(value)
    digits = max(0, 1 - math.floor(math.log10(error)))
    return (
        f"{value:.{digits}f} ± {error:.{digits}f}" if digits < 8 else f"{value:.4g} ± {error:.1g}"
    )


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Aligned columns that also read as Markdown."""
    lines = [list(rows[0]), *([cell(v).replace("|", r"\|") for v in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (" | ".join(map(str.ljust, line, widths)) for line in lines)
    return "\n".join(f"| {line} |" for line in padded)


def folded(rows: Sequence[Row]) -> list[Row]:
    """``rows`` with each ``x_mc_error`` column joined to its ``x``."""
    return [
        {
            key: with_error(value, row[f"{key}_mc_error"]) if f"{key}_mc_error" in row else value
            for key, value in row.items()
            if not key.endswith("_mc_error")
        }
        for row in rows
    ]


def save_table(rows: Sequence[Row], path: Path) -> None:
    def inert(value: object) -> object:  # a spreadsheet would run such text as a formula
        return f"'{value}" if isinstance(value, str) and value[:1] in tuple("=+-@\t\r") else value

    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)


@dataclass
class Report:
    """The result of an analysis. Printing it shows its tables and notes."""

    tables: dict[str, list[Row]] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    data: dict[str, list[Row]] = field(default_factory=dict)
    """Tables that are saved, but are too long to print."""

    def __str__(self) -> str:
        tables = [format_table(folded(rows)) for rows in self.tables.values() if rows]
        return "\n\n".join([*tables, "\n".join(filter(None, self.notes))]).strip()

    def save(self, folder: Source | None) -> Report:
        """Write each table as NAME.csv, and each figure as NAME.png and NAME.pdf."""
        if folder is not None:
            for name, rows in (self.tables | self.data).items():
                if rows:
                    save_table(rows, Path(folder, f"{name}.csv"))
            for name, figure in self.figures.items():
                save_figure(figure, Path(folder, f"{name}.png"))
            self.notes.append(f"Saved in {folder}.")
        return self
