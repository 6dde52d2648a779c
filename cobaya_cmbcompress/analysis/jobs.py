"""Cobaya runs side by side, each in a process of its own."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import joblib
from cobaya.yaml import yaml_dump
from tqdm import tqdm

from ..data.cache import atomic_path
from ..errors import InputError
from ..host.command import Info

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


@dataclass
class Job:
    label: str
    root: Path
    info: Info
    then: Callable[[], Job] | None = None
    """Makes a job that needs this one's chain."""

    def start(self, threads: int, stack: ExitStack) -> subprocess.Popen[bytes]:
        path = Path(f"{self.root}.run.yaml")
        with atomic_path(path) as partial:
            partial.write_text(yaml_dump(self.info), encoding="utf-8")
        _drop_partial_row(Path(f"{self.root}.1.txt"))
        settings = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        process = subprocess.Popen(
            [sys.executable, "-m", "cobaya", "run", "--no-mpi", str(path.absolute())],
            stdout=stack.enter_context(log_path(self.root).open("ab")),
            stderr=subprocess.STDOUT,
            env=os.environ
            | settings
            | {"PYTHONUTF8": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return process

    def show(self, bar: tqdm) -> None:
        """Show how near R−1 is to its target."""
        path = Path(f"{self.root}.progress")
        lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
        rows = [row for row in map(str.split, lines[1:]) if len(row) == 5 and row[3] != "NaN"]
        if rows:
            target = self.info["sampler"]["mcmc"].get("Rminus1_stop", 0.01)
            bar.n = max(bar.n, int(min(99, 100 * target / max(float(rows[-1][3]), 1e-9))))
            bar.set_postfix_str(f"R-1 = {float(rows[-1][3]):.3f}", refresh=False)
        bar.refresh()

    def failure(self) -> str:
        lines = read_log(self.root).strip().splitlines() or ["it was killed"]
        errors = [line.partition("*ERROR* ")[2] for line in lines[-200:] if "*ERROR*" in line]
        cause = errors[-1] if errors else next(line for line in lines[::-1] if line.strip("- "))
        if "not compatible" in cause:
            cause = "its chain has other settings. Overwrite it with --force, or change --output."
        return f"{self.label} stopped: {cause} (see {log_path(self.root)})"


def _drop_partial_row(chain: Path) -> None:
    """A kill or a full disk can cut a chain's last row, which Cobaya would then read as NaN."""
    if chain.is_file() and not (content := chain.read_bytes()).endswith(b"\n"):
        os.truncate(chain, content.rfind(b"\n") + 1)


def log_path(root: Path) -> Path:
    return Path(f"{root}.log")


def read_log(root: Path) -> str:
    path = log_path(root)
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def logged_seconds(root: Path, entry: str) -> float | None:
    """The mean time per call of a likelihood, over every sitting in a chain's log."""
    pattern = rf"Average evaluation time for {re.escape(entry)}: (\S+) s +\((\d+) evaluations"
    sittings = [(float(mean), int(count)) for mean, count in re.findall(pattern, read_log(root))]
    calls = sum(count for _, count in sittings)
    return sum(mean * count for mean, count in sittings) / calls if calls else None


def run_jobs(jobs: list[Job], cores: int | None = None) -> None:
    """Run them all, never with more threads than cores. One failure does not stop the others."""
    cores = cores or joblib.cpu_count()
    threads = max(1, cores // len(jobs))
    waiting, failures = list(jobs), []
    running: list[tuple[Job, subprocess.Popen[bytes], tqdm, float]] = []
    with ExitStack() as stack:
        while waiting or running:
            while waiting and len(running) < cores:
                job = waiting.pop(0)
                layout = "{desc:<24} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
                bar = tqdm(desc=job.label, total=100, bar_format=layout, leave=False, disable=None)
                running.append(
                    (job, job.start(threads, stack), stack.enter_context(bar), time.time())
                )
            time.sleep(0.1)
            for item in list(running):
                job, process, bar, began = item
                job.show(bar)
                if process.poll() is None:
                    continue
                running.remove(item)
                bar.close()
                if process.returncode:
                    failures.append(job.failure())
                    continue
                tqdm.write(f"{job.label} finished in {time.time() - began:.0f} s", file=sys.stderr)
                if job.then:
                    waiting.insert(0, job.then())
    if failures:
        raise InputError(
            "\n".join([*failures, "Finished chains are kept: run this again to go on."])
        )
