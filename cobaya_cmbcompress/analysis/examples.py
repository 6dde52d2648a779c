"""The example inputs, which the wheel carries."""

from __future__ import annotations

import shutil
from pathlib import Path

from ..data.datasets import Source
from ..errors import InputError

_PACKAGE = Path(__file__).parents[1]
_NAME = "yaml_examples"
FOLDER = _PACKAGE / _NAME if (_PACKAGE / _NAME).is_dir() else _PACKAGE.parent / _NAME


def located(source: Source) -> Path:
    """``source``; or if it is ``yaml_examples/NAME`` and is not here, the packaged example."""
    path = Path(source).expanduser()
    if not path.exists() and path.parent == Path(_NAME) and (FOLDER / path.name).is_file():
        return FOLDER / path.name
    return path


def copy_examples(folder: Source = _NAME) -> Path:
    """Copy the examples into a new folder."""
    if Path(folder).exists():
        raise InputError(f"{folder} exists already. Name a new folder.")
    return Path(shutil.copytree(FOLDER, folder))
