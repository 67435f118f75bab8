"""Stops a service's children if the service is killed before it can do so itself.

It runs as a script. Each line of input is a process id and the signal that stops that process, or
0 once it has gone. The input ends when the service does, however that happens.
"""

import contextlib
import os
import sys

if __name__ == "__main__":
    children = {int(pid): int(stop) for pid, stop in map(str.split, sys.stdin)}
    for pid, stop in children.items():
        if stop:
            with contextlib.suppress(OSError):
                os.kill(pid, stop)
