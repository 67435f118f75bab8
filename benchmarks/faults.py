"""The long form of the fault test: `python -m benchmarks.faults [SEED]`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.faults import survive

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        seed = int(sys.argv[1]) if sys.argv[1:] else 0
        for name, count in survive(Path(folder), traces=500, faults=27, seed=seed).items():
            print(f"{name}: {count}")
