"""A real Python 3.8, with no package of ours. CI must not go without."""

import asyncio
import os

import pytest
from filelock import FileLock
from platformdirs import user_cache_path


def python38():
    prefix = user_cache_path("flipgrade-tests", ensure_exists=True) / "python-3.8"
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            try:
                asyncio.run(_install(prefix))
            except Exception as error:
                if os.environ.get("CI"):
                    raise
                pytest.skip(f"Python 3.8 comes from conda-forge; go online once ({error!s:.80})")
            (prefix / "complete").touch()
    return prefix / "bin" / "python"


async def _install(prefix):
    import rattler

    found = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["python 3.8.*"], virtual_packages=found)
    await rattler.install(packages, target_prefix=prefix, show_progress=False)
