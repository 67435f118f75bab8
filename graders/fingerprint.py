"""Hashes source code, so that a grader's version follows its rules with no one bumping it."""

import hashlib
from pathlib import Path


def fingerprint(*files: Path) -> str:
    """A hash of what the files say, whatever their line endings, blank lines and comment lines."""
    digest = hashlib.sha256()
    for file in sorted(files):
        for line in file.read_text(encoding="utf-8").splitlines():
            if line.strip() and not line.lstrip().startswith("#"):
                digest.update(line.encode() + b"\n")
    return digest.hexdigest()
