"""A Cobaya theory that interpolates another."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cobaya.model import Model, as_requirement_list
from cobaya.theory import Provider, TheoryCollection
from pydantic import Field

from ..data.cache import Arrays, Cache
from ..data.schema import Number, Positive, Strict, Whole, optional, required
from ..errors import InputError, validated
from ..host.command import Info, reported, run_info
from ..host.outputs import Outputs
from ..host.ranks import Mapper, lead
from ..host.space import Space, quiet
from ..host.theory_code import Recipe, TheoryCode, full_input, has_negative_density
from .base import SpectraTheory
from .judge import Judge, judging_entries, publish
from .library import Library
from .library_builder import Builder

_MOST_PARAMETERS = 12


class _Options(Strict):
    theory: Annotated[dict[str, Any], Field(min_length=1)] = required(
        "the theory to interpolate, such as {camb: {extra_args: ...}}"
    )
    tolerance: Positive = required("a positive number")
    max_calls: Annotated[Whole, Field(ge=40)] | None = optional("a whole number, 40 or more")
    start: dict[str, Number] | None = optional("a mapping from parameter to value")
    cache_dir: Path | None = optional("a folder")


class SpectrumLibrary(SpectraTheory):
    """Interpolates another theory's Cl, and calls it wherever that has not been validated."""

    _at_resume_prefer_new = ["version", "cache_dir", "max_calls", "start"]  # noqa: RUF012

    def initialize(self) -> None:
        super().initialize()
        with reported(self.log):
            self._options = validated(
                _Options, {k: getattr(self, k) for k in _Options.model_fields}
            )
        with quiet():
            wrapped = full_input({"theory": self._options.theory})["theory"]
            self._wrapped = list(TheoryCollection(wrapped, self.packages_path).values())
        self._required: set[str] = set()
        self._prepared_for: object = None
        self.library: Library | None = None
        self.calls = self.real_calls = 0

    def get_allow_agnostic(self) -> bool:
        return True

    def get_can_support_params(self) -> set[str]:
        """Without these, a parameter that a likelihood also takes would never reach the code."""
        names = set()
        for each in self._wrapped:
            needed = [
                r.name for r in as_requirement_list(each.get_requirements()) if r.options is None
            ]
            names |= {*each.get_can_support_params(), *needed, *(each.input_params or ())}
            names |= set(getattr(each, "params", None) or ())
        return names

    def get_can_provide_params(self) -> set[str]:
        return {name for each in self._wrapped for name in each.get_can_provide_params()}

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        self._required |= requirements.keys() - {"Cl"}

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        self.prepare(provider.model)

    def prepare(self, model: Model) -> None:
        """Build the library, or load it. Whoever needs it first calls this."""
        wanted = (dict(self.lmax), set(self._required))
        if self._prepared_for == wanted or not self.lmax:
            return
        info = run_info(model)
        self.space = space = Space(info)
        # In `post` the old chain's derived parameters are not asked for, but its library has them.
        listed = info["theory"][self.get_name()].get("output_params") or []
        recipe = Recipe(
            theory=self._options.theory,
            varied=sorted(set(self.input_params) - set(space.constants)),
            constants={k: v for k, v in space.constants.items() if k in self.input_params},
            lmax=dict(self.lmax),
            derived=sorted({*self.output_params, *listed, *self._required}),
            packages_path=self.packages_path,
        )
        example = space.inputs(space.centre)
        self.code = TheoryCode(recipe, Cache.at(self._options.cache_dir), example)
        self._slow = [space.names[index] for index in space.feeding(recipe.varied)]
        with reported(self.log):
            if len(self._slow) > _MOST_PARAMETERS:
                raise InputError(
                    f"the theory has {len(self._slow)} sampled parameters, and the library takes "
                    f"at most {_MOST_PARAMETERS}. Fix some, or use the theory directly."
                )
            if self._slow:
                arrays = lead(lambda spread: self._arrays(info, spread), recipe.compute)
                self.library = Library(arrays, self._options.tolerance)
                self._describe(arrays)
        self._prepared_for = wanted

    def _arrays(self, info: Info, spread: Mapper | None) -> Arrays:
        space, options, cache = self.space, self._options, Cache.at(self._options.cache_dir)
        budget = options.max_calls or 400 + 60 * max(len(self._slow) - 6, 0)
        definitions = {
            name: [entry.get(key) for key in ("prior", "value")]
            for name, entry in space.params.items()
        }
        start = space.clipped(space.point(options.start or {}, "start"))
        # A function's address says nothing of what it does, so its values stand for it.
        samples = [space.inputs(point) for point in islice(space.starts(start), 4)]
        posterior = (info.get("prior") or {}, judging_entries(info["likelihood"]))
        key = (
            self.code.key,
            space.names,
            definitions,
            samples,
            posterior,
            options.tolerance,
            budget,
        )

        def build() -> Arrays:
            self.log.info("Building a library over %s.", ", ".join(self._slow))
            judge = Judge(info, self.get_name(), space, self.code.recipe)
            with self.code.working("Spectrum library", spread):
                return Builder(space, self.code, judge, options.tolerance, start).build(budget)

        return cache.get("library", key, build)

    def _describe(self, arrays: Arrays) -> None:
        self.mpi_info(
            "%d nodes from %d calls. On fresh points it used at most %.0f%% of its tolerance. "
            "About %.2f%% of a chain's points will need the real code.",
            *(
                len(arrays["points"]),
                arrays["spent"],
                100 * arrays["fresh"],
                100 * arrays["misses"],
            ),
        )
        if arrays["misses"] > 0.01:
            self.mpi_warning(
                "The library cannot meet its tolerance, so %.0f%% of a chain's points will need "
                "the real code, which is slow. Near the peak it errs by about %.2g in -2 ln L. "
                "That may be the code's own numerical noise: raise its accuracy, or 'tolerance' "
                "to %.1g. If not, raise 'max_calls'.",
                *(100 * arrays["misses"], arrays["typical_error"], 3 * arrays["typical_error"]),
            )
        derived = zip(self.code.recipe.derived, arrays["peak/derived"], strict=True)
        if lacking := [name for name, value in derived if not math.isfinite(value)]:
            self.mpi_warning("The theory gives no number for %s: they will be NaN.", lacking)

    def outputs_at(self, points: Sequence[Mapping[str, float]]) -> list[Outputs | None]:
        """The outputs for each mapping of all input parameters, or None where there is no model."""
        results = [self._interpolated(point) for point in points]
        missing = [index for index, outputs in enumerate(results) if outputs is None]
        for index, outputs in zip(missing, self.code([points[i] for i in missing]), strict=True):
            results[index] = outputs
        return results

    def _interpolated(self, params: Mapping[str, float]) -> Outputs | None:
        if self.library is None:
            return None
        point = np.array([params[name] for name in self._slow], dtype=float)
        return self.library(point, [params[name] for name in self.code.recipe.varied])

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> bool:
        self.calls += 1
        outputs = self._interpolated(self.provider.params)
        if outputs is None and not has_negative_density(params):
            self.real_calls += 1
            with reported(self.log):
                outputs = self.code.recipe.compute(params)
        if outputs is not None:
            publish(outputs, self.code.recipe.derived, state)
        return outputs is not None

    def close(self, *args: object) -> None:
        if self.calls:
            self.log.info("The real code ran for %d of %d points.", self.real_calls, self.calls)
