"""The model's band powers for all blocks at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..data.blocks import Block
from ..data.spectra import Multipoles, Spectra


class Binning:
    """``windows`` has one matrix for each block, of its bands × its own multipoles."""

    def __init__(self, blocks: Sequence[Block], windows: Sequence[sparse.csr_array]) -> None:
        self.multipoles = Multipoles.union([block.multipoles for block in blocks])
        self.counts = np.array([each.shape[0] for each in windows])
        self.starts = np.cumsum(self.counts) - self.counts
        self._owner = np.repeat(np.arange(len(blocks)), self.counts)
        places = self.multipoles.spectra(np.arange(len(self.multipoles.ell)))
        widened = []
        for block, each in zip(blocks, windows, strict=True):
            columns = block.multipoles.select(places).astype(np.int32)[each.indices]
            shape = (each.shape[0], len(self.multipoles.ell))
            widened.append(sparse.csr_array((each.data, columns, each.indptr), shape=shape))
        self.windows = sparse.vstack(widened, format="csr")
        is_small = np.prod(self.windows.shape) < 20_000 + 4 * self.windows.nnz
        self._matrix = self.windows.toarray() if is_small else self.windows

    def __call__(self, spectra: Spectra, gains: Sequence[float]) -> np.ndarray:
        bands = self._matrix @ self.multipoles.select(spectra)
        bands *= gains[0] if len(gains) == 1 else np.array(gains)[self._owner]
        return bands

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """The sum over each block's bands."""
        return np.add.reduceat(values, self.starts)
