"""Peak resident memory of import and export, at one file size and at ten times that. Linux only."""

import re
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.stage import lines, stage
from tests.support.service import GRADERS

SIZES = (20_000, 200_000)


def peak(pid: int) -> float:
    """In MB; 0 once the process has ended. Unlike `ru_maxrss`, it does not inherit the parent's."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1000 if found else 0


def peaks(folder: Path, *arguments: str) -> tuple[float, float]:
    """Of the command, and of a service that was started for it alone."""
    with stage(folder) as at:
        command, most = [GRADERS, *arguments, "--url", at.client.url], 0.0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                most = max(most, peak(process.pid))
                time.sleep(0.02)
        assert process.returncode == 0
        return most, peak(at.pid)


def main() -> None:
    found = []
    for size in SIZES:
        with TemporaryDirectory() as scratch:
            file = Path(scratch, "traces.jsonl")
            with file.open("wb") as written:
                written.writelines(lines("r", 1000, start) for start in range(0, size, 1000))
            print(f"{size:,} traces, {file.stat().st_size / 1e6:.0f} MB")
            found.append(
                peaks(file.parent, "import", str(file)) + peaks(file.parent, "export", "r")
            )
    names = ("import, command", "import, service", "export, command", "export, service")
    for name, small, large in zip(names, *found, strict=True):
        print(f"{name}: {small:.0f} MB, then {large:.0f} MB; {large / small:.2f}x")


if __name__ == "__main__":
    main()
