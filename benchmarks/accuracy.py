"""ShapeExpansion against the dense formula, on five fresh simulations of each data set."""

import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
from common import show

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from test_stand_ins import PAIRS, SHAPES, STAND_INS, cobe_grid, errors_within_16, paper_grid

from cobaya_cmbcompress.analysis import simulate
from cobaya_cmbcompress.data import load_blocks, power_law

OPEN_TRUTHS = [(0.5, 50), (1.0, 30), (1.0, 50), (0.8, 40), (0.7, 60)]
POWER_LAW_TRUTHS = [(17, 1.0), (14, 1.3), (21, 0.7), (18, 1.1), (16, 0.9)]


def one_sky(names, truth, spectra, models, seed):
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            simulate(name, Path(folder, name), spectra=spectra, seed=seed + index)
            for index, name in enumerate(names)
        ]
        series, grid, handed = errors_within_16(load_blocks(paths), models)
    row = {"simulated from": " ".join(names), "truth": truth}
    return row | {"ShapeExpansion": series, "SlopeGrid": grid, "handed over": handed}


def tasks():
    for seed, pair in enumerate(OPEN_TRUTHS, start=1):
        truth = {"tt": SHAPES[np.abs(PAIRS - pair).sum(axis=1).argmin()]}
        yield STAND_INS, f"(Ω, H0) = {pair}", truth, paper_grid(), 100 * seed
    for seed, pair in enumerate(POWER_LAW_TRUTHS, start=1):
        yield ["cobe_dmr"], f"(Q, n) = {pair}", power_law(*pair, 47), cobe_grid(), 1000 * seed


if __name__ == "__main__":
    rows = joblib.Parallel(-1, batch_size=1)(joblib.delayed(one_sky)(*task) for task in tasks())
    show("Largest error in -2 ln L for Δ < 16, and the share of the posterior handed over", rows)
