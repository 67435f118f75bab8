"""Finds the folders that ship beside the code."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["datasets", "migrations"]) -> Path:
    """The folder inside an installed wheel, or at the top of a source checkout."""
    package = Path(__file__).parent
    installed = package / "_bundled" / folder
    return installed if installed.is_dir() else package.parent / folder
