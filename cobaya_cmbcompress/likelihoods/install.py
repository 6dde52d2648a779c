"""``cobaya-install``: fetching the real data sets."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from cobaya.likelihoods.planck_2018_highl_plik.TTTEEE_lite_native import TTTEEE_lite_native

from ..data import catalog
from ..data.schema import as_list
from ..errors import InputError
from ..host.command import current_command


def _wanted_folders() -> set[str]:
    """The downloads that the entry being installed needs: all of them, for a bare class name."""
    entry = current_command().variables.get("info") or {}
    names: Any = as_list(entry.get("dataset") or list(catalog.INSTALLED_IN))
    return {catalog.INSTALLED_IN[name] for name in names if name in catalog.INSTALLED_IN}


def missing(packages_path: str) -> set[str]:
    absent = set()
    if catalog.COBE_DMR.missing(Path(packages_path, "data", catalog.COBE_FOLDER)):
        absent.add(catalog.COBE_FOLDER)
    if not any(Path(packages_path, "data", catalog.PLIK_LITE_FOLDER).glob("c_matrix*.dat")):
        absent.add(catalog.PLIK_LITE_FOLDER)
    return absent & _wanted_folders()


def install(packages_path: str, **settings: Any) -> bool:
    absent = missing(packages_path)
    if catalog.COBE_FOLDER in absent:
        try:
            catalog.COBE_DMR.fetch(Path(packages_path, "data", catalog.COBE_FOLDER))
        except InputError as error:
            logging.getLogger("cmbcompress").error("%s", error)
            return False
    return catalog.PLIK_LITE_FOLDER not in absent or bool(
        TTTEEE_lite_native.install(path=packages_path, **settings)
    )
