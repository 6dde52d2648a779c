"""The MOPED likelihood, which takes its derivatives from the run's own theory."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theory import Provider
from scipy.linalg import blas

from .. import methods
from ..data.blocks import Block
from ..data.cache import Arrays, Cache
from ..data.exported import read_export
from ..data.spectra import Spectra
from ..errors import InputError
from ..host.command import reported, run_info, store_option
from ..host.ranks import Mapper, lead
from ..host.space import Space
from ..host.theory_code import Recipe, TheoryCode, without_bookkeeping
from ..methods.moped import Compression
from .base import CMBLikelihood
from .moped_setup import Setup

_REFUSED = 0.15
"""An rms error in χ² beyond this could move a mean by a tenth of its σ."""


class MOPED(CMBLikelihood):
    """CMB band powers compressed to one number a parameter (Gupta & Heavens 2002)."""

    _own_options = ("bands", "parameters", "fiducial", "extra_vectors")
    _reads_all = True

    def _method(self, blocks: list[Block]) -> methods.Method:
        # The vectors need the theory, which does not exist yet.
        self.full = methods.BandPowers(blocks, bands=self.options.bands)
        self.compression: Arrays = {}
        return self.full

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        if self.compression:
            return
        with reported(self.log):
            self._adopt(self._compress(provider))
            if self.compression["error"] > _REFUSED and self.options.extra_vectors is not False:
                raise InputError(
                    f"MOPED's χ² would err by {self.compression['error']:.2f} rms, because the "
                    "covariance changes too much across this posterior. Use BandPowers."
                )
        arrays = self.compression
        fiducial = dict(zip(arrays["names"].tolist(), arrays["fiducial"].tolist(), strict=True))
        store_option(provider.model, self.get_name(), "fiducial", fiducial)
        self.mpi_info(
            "%d band powers to %d numbers for %s, about %s. Error in χ²: %.3f rms.",
            *(len(self.full.values), len(arrays["vectors"]), arrays["order"].tolist()),
            *(fiducial, arrays["error"]),
        )
        if arrays["error"] > _REFUSED:
            self.mpi_warning("That error biases the posterior: allow 'extra_vectors'.")

    def on_blocks(self, blocks: list[Block]) -> CMBLikelihood:
        clone = super().on_blocks(blocks)
        assert isinstance(clone, MOPED)
        clone._adopt(clone._compress(self.provider))
        return clone

    def _adopt(self, arrays: Arrays) -> None:
        self.compression = arrays
        self.method = methods.MOPED(self.full, _compression(arrays))
        names = arrays["names"].tolist()
        self._point = itemgetter(*names, names[0])  # a tuple, even for one name
        self._to_region = np.asfortranarray(np.pad(arrays["to_region"], ((0, 0), (0, 1))))
        self._peak = arrays["to_region"] @ arrays["peak"]

    def _compress(self, provider: Provider) -> Arrays:
        whole = Space(run_info(provider.model))
        for option in ("parameters", "fiducial"):
            whole.point(dict.fromkeys(getattr(self.options, option) or (), 0.0), option)
        for name in set(self.scaling_parameters) - set(whole.params):
            raise InputError(f"MOPED needs '{name}' to be sampled or fixed. Use BandPowers.")
        inputs = {name for theory in provider.model.theory.values() for name in theory.input_params}
        moving = whole.feeding(inputs | set(self.scaling_parameters))
        if not moving.size:
            raise InputError("no sampled parameter moves the spectra. Use BandPowers.")
        space, source = whole.only(moving), provider.requirement_providers["Cl"]
        start = space.centre
        if hasattr(source, "outputs_at"):  # a SpectrumLibrary, which has found the peak already
            source.prepare(provider.model)
            code, theory = source.code, source.outputs_at
            start = source.library.arrays["best"][moving] if source.library else start
        else:
            theory = code = self._theory_code(provider.model, space, inputs)
        setup = Setup(self.full, space, space.feeding(inputs), theory, self.gains)

        def task(spread: Mapper | None) -> Arrays:
            with code.working("MOPED vectors", spread):
                if exported := self._exported():
                    return _checked(exported, setup)
                fiducial = setup.fiducial(self.options.fiducial or {}, start)
                extra = self.options.extra_vectors is not False
                return setup.compression(fiducial, self.options.parameters, extra_vectors=extra)

        return lead(task, code.recipe.compute)

    def _theory_code(self, model: Model, space: Space, inputs: set[str]) -> TheoryCode:
        entries: Any = model.info()["theory"]
        theory = without_bookkeeping(entries)
        for name, entry in entries.items():
            if "input_params" in entry:
                theory[name]["input_params"] = entry["input_params"]
        recipe = Recipe(
            theory=theory,
            varied=sorted(inputs - set(space.constants)),
            constants={name: value for name, value in space.constants.items() if name in inputs},
            lmax=self.get_requirements()["Cl"],
            derived=[],
            packages_path=self.packages_path,
        )
        return TheoryCode(recipe, Cache.at(self.options.cache_dir), space.inputs(space.centre))

    def _exported(self) -> Arrays:
        """The vectors in the data set, if it is an exported MOPED."""
        paths = [Path(source).expanduser() for source in self.options.dataset]
        found = [read_export(path).compression for path in paths if path.suffix == ".npz"]
        if any(found) and (len(paths) > 1 or self.options.blocks):
            raise InputError("an exported MOPED is used whole and alone. Give it its own entry.")
        return found[0] if any(found) else {}

    def chi2(self, spectra: Spectra, params: Mapping[str, float]) -> float:
        # Outside the region where the vectors were tested, a false peak could hide.
        offset = blas.dgemv(1.0, self._to_region, self._point(params), -1.0, self._peak)
        method = self.method if blas.dnrm2(offset) <= 1 else self.full
        return method.chi2(spectra, self.gains(spectra, params))


def _compression(arrays: Arrays) -> Compression:
    constant, error = float(arrays["constant"]), float(arrays["error"])
    return Compression(arrays["vectors"], arrays["shift"], constant, error)


def _checked(arrays: Arrays, setup: Setup) -> Arrays:
    """An exported compression, once it is known to suit this run."""
    space, built_for = setup.space, arrays["names"].tolist()
    moving = space.names
    if set(moving) - set(built_for) or set(built_for) - set(space.params):
        raise InputError(
            f"this MOPED was exported for the parameters {built_for}, but the run varies {moving}. "
            "Use BandPowers on the same file, or export MOPED again for these parameters."
        )
    peak = dict(zip(built_for, arrays["peak"], strict=True))
    point = np.array([peak.get(name, x) for name, x in zip(space.names, space.centre, strict=True)])
    (model,) = setup.models([point])
    compressed = methods.MOPED(setup.full, _compression(arrays))
    if model is None or not abs(compressed.chi2(*model) - setup.full.chi2(*model)) < 0.2:
        raise InputError(
            "this MOPED was exported for another theory, or other fixed parameters: at its own "
            "best fit it no longer matches its band powers. Use BandPowers, or export it again."
        )
    return arrays
