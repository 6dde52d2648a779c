"""One chain a method, from one Cobaya input."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from cobaya.yaml import yaml_dump, yaml_load
from tqdm import tqdm

from .. import methods as block_methods
from ..data.blocks import Block, PixelBlock
from ..data.cache import Cache, digest
from ..data.datasets import Source
from ..errors import InputError
from ..host.command import Info
from ..likelihoods.options import Options
from ..methods.fit_check import check_fit
from ..theories import SpectrumLibrary
from .comparison import compare_chains
from .jobs import Job, log_path, run_jobs
from .report import Report
from .runs import Run, RunSource, Variant
from .samples import BURN_IN, Chain

_REWEIGHTED_SAMPLES = 1500
_SUFFIX = "Pixel"


def compare(
    source: RunSource,
    methods: Sequence[str] | None = None,
    *,
    entry: str | None = None,
    output: Source | None = None,
    reweight: bool = False,
    force: bool = False,
    cores: int | None = None,
    burn_in: float = BURN_IN,
) -> Report:
    """Run or resume a chain for each of ``methods``, and compare them with the first.

    With ``reweight``, the exact posterior is a thinned ``ShapeExpansion`` chain reweighted by
    ``Pixel``. Chains in ``output`` are overwritten only with ``force``.
    """
    run = Run(source, entry)
    variants = run.variants(methods)
    if list(run.info.get("sampler") or {"mcmc": None}) != ["mcmc"] or "post" in run.info:
        raise InputError(
            "compare runs the 'mcmc' sampler. Run others yourself, and give the roots."
        )
    if yaml_load(yaml_dump(run.info)) != run.info:
        raise InputError("compare needs an input that YAML can hold: write functions as strings.")
    prefix = str(run.info.get("output") or "chains/run").rstrip("/")
    folder = Path(output or f"{prefix}_compare")
    exact, carrier = Variant("Pixel"), Variant("ShapeExpansion")
    if reweight:
        if not all(isinstance(block, PixelBlock) for block in run.blocks):
            raise InputError("--reweight needs pixel data. Leave it out.")
        exact = next((each for each in variants if each.name == "Pixel"), exact)
        carrier = next((each for each in variants if each.name == "ShapeExpansion"), carrier)
        variants = [carrier, *(each for each in variants if each not in (exact, carrier))]
    _prepare_tables(run, variants, cores)
    _start_from_library(run)
    jobs = [_job(run, variant, folder, force) for variant in variants]
    roots, labels = [job.root for job in jobs], [job.label for job in jobs]
    if reweight:
        jobs[0].then = partial(_reweighting, run, exact, jobs[0].root, burn_in)
        roots.insert(0, Path(f"{jobs[0].root}.post.{_SUFFIX}"))
        labels.insert(0, f"{exact.label} (reweighted)")
    run_jobs(jobs, cores)
    report = compare_chains(roots, labels=labels, entry=run.entry, output=folder, burn_in=burn_in)
    report.notes[0] = run.note
    return report


def _block_tables(block: Block, names: set[str]) -> None:
    check_fit(block)
    if isinstance(block, PixelBlock):
        for name in names:
            getattr(block_methods, name)([block])


def _prepare_tables(run: Run, variants: list[Variant], cores: int | None) -> None:
    """Make every chain's tables, one block a core, so that no two chains make the same one."""
    options = [Options.of(run.entry_for(variant)) for variant in variants]
    if len(run.blocks) < 2 or any(each.free_lmax for each in options):
        return
    names = {"BandPowers" if variant.name == "MOPED" else variant.name for variant in variants}
    names |= {"Pixel"} if "ShapeExpansion" in names else set()

    def build() -> dict[str, bool]:
        print("Preparing tables. This is done once.", file=sys.stderr)
        blocks = sorted(run.blocks, key=lambda block: -getattr(block, "memory_bytes", 0))
        pool = joblib.Parallel(
            cores or joblib.cpu_count(), return_as="generator_unordered", batch_size=1
        )
        done = pool(joblib.delayed(_block_tables)(block, names) for block in blocks)
        return {
            "done": all(True for _ in tqdm(done, "Blocks", len(blocks), leave=False, disable=None))
        }

    if any(isinstance(block, PixelBlock) for block in run.blocks):
        key = ([block.key for block in run.blocks], sorted(names))
        Cache.at(options[0].cache_dir).get("prepared", key, build)


def _start_from_library(run: Run) -> None:
    """Build the library once for all the chains, and start them with what it has learnt."""
    theories: Info = run.info.get("theory") or {}
    names = [n for n, e in theories.items() if "SpectrumLibrary" in f"{n} {(e or {}).get('class')}"]
    if not names:
        return
    theory = run.model(run.quick).theory[names[0]]
    if not isinstance(theory, SpectrumLibrary) or theory.library is None:
        return
    space, arrays = theory.space, theory.library.arrays
    sampler = (run.info.get("sampler") or {}).get("mcmc") or {}
    if not sampler.get("covmat"):
        sampler |= {"covmat": arrays["covariance"].tolist(), "covmat_params": space.names}
    run.info["sampler"] = {"mcmc": sampler}
    # The library's own search keeps its start, so that the chains find it in the cache.
    start = dict(zip(space.names, space.centre.tolist(), strict=True))
    theories[names[0]]["start"] = start | (theories[names[0]].get("start") or {})
    spread = 0.3 / np.sqrt(np.linalg.inv(arrays["covariance"]).diagonal())
    for name, best, scale in zip(
        space.names, arrays["best"].tolist(), spread.tolist(), strict=True
    ):
        # Rounded, because Cobaya will not resume a chain whose ref has changed at all.
        loc, scale = round(best, -math.floor(math.log10(scale))), float(f"{scale:.1g}")
        given = run.info.setdefault("params", {}).get(name)
        entry = given if isinstance(given, dict) else space.params[name]
        run.info["params"][name] = entry | {"ref": {"dist": "norm", "loc": loc, "scale": scale}}


def _job(run: Run, variant: Variant, folder: Path, force: bool) -> Job:
    name = re.sub(r"\W+", "_", variant.label, flags=re.ASCII).strip("_")[:60]
    if re.search(r"[^\w:=]", variant.label) or len(variant.label) > 60:
        name += f"_{digest(variant.label)[:6]}"
    root = folder / "chains" / name
    info = run.input_for(variant)
    sampler = {"output_every": "10s"} | ((info.get("sampler") or {}).get("mcmc") or {})
    info |= {"sampler": {"mcmc": sampler}, "output": str(root), "timing": True}
    if force:
        log_path(root).unlink(missing_ok=True)
    return Job(variant.label, root, info | {"resume": not force, "force": force})


def _reweighting(run: Run, exact: Variant, root: Path, burn_in: float) -> Job:
    result = Path(f"{root}.post.{_SUFFIX}")
    thin = max(1, int(Chain.load(root, burn_in).samples.norm / _REWEIGHTED_SAMPLES))
    post = {"suffix": _SUFFIX, "skip": burn_in, "thin": thin, "remove": {"likelihood": [run.entry]}}
    post["add"] = {"likelihood": {run.entry: run.entry_for(exact)}}
    info = {"output": str(root), "post": post, "force": True, "packages_path": run.packages_path}
    return Job(f"{exact.label} (reweighted)", result, info)
