"""A theory that holds its spectra as D_l in µK², and serves them as Cobaya's CAMB does."""

from __future__ import annotations

from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.theory import Theory

from .._version import __version__
from ..errors import suggestion

_FIRAS_MICROKELVIN = 2.7255e6
_PER_MICROKELVIN = {
    "FIRASmuK2": 1.0,
    "muK2": 1.0,
    "FIRASK2": 1e-6,
    "K2": 1e-6,
    "1": 1 / _FIRAS_MICROKELVIN,
}


class SpectraTheory(Theory):
    """Subclasses put their spectra in ``state["spectra"]``."""

    def initialize(self) -> None:
        self.lmax: dict[str, int] = {}

    def get_version(self) -> str:
        return __version__

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        for name, top in (requirements.get("Cl") or {}).items():
            self.lmax[name.lower()] = max(int(top), self.lmax.get(name.lower(), 0))

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, np.ndarray]:
        held = self.current_state["spectra"]
        if ell_factor and units == "FIRASmuK2":
            return held
        if units not in _PER_MICROKELVIN:
            raise LoggedError(self.log, "Unknown units. %s", suggestion(units, _PER_MICROKELVIN))
        spectra = {"ell": held["ell"]}
        for name in held.keys() - {"ell"}:
            lensing = name.count("p")
            spectra[name] = held[name] * _PER_MICROKELVIN[units] ** (2 - lensing)
            if not ell_factor:
                ell = held["ell"][1 : len(held[name])]
                spectra[name][1:] *= 2 * np.pi / (ell * (ell + 1.0)) ** (1 + lensing / 2)
        return spectra
