"""The real Provael, for tests. It is not installed on Python 3.11, and CI must not go without."""

import contextlib
import io
import os

import pytest

from graders.recorders.provael import provael_is_installed

needs_provael = pytest.mark.skipif(
    not provael_is_installed() and not os.environ.get("CI"),
    reason="Provael needs Python 3.12; delete .venv, and pass PYTHON=python3.12 to make",
)


def provael(*arguments, out):
    from provael.cli import app

    with contextlib.redirect_stdout(io.StringIO()):
        assert not app([*map(str, arguments), "--out", str(out)], standalone_mode=False)
    return out
