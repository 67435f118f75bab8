"""A small disk of its own, in memory, so that filling it harms nothing else."""

import contextlib
import os
import shutil
import subprocess

import psycopg


class NoDiskError(Exception):
    pass


class Disk:
    def __init__(self, folder, mebibytes=400):
        """Raises `NoDiskError` where mounting is not allowed."""
        folder.mkdir()
        self.folder, self._filler = folder, folder / "filler"
        command = ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", folder]
        try:
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise NoDiskError(
                "A full disk needs a tmpfs, and this user may not mount one; run the test as root."
            ) from None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    def fill(self):
        assert os.path.ismount(self.folder)
        with self._filler.open("ab") as filler:
            while free := shutil.disk_usage(self.folder).free:
                with contextlib.suppress(OSError):  # Postgres took some of it first.
                    os.posix_fallocate(filler.fileno(), self._filler.stat().st_size, free)

    def free(self):
        self._filler.unlink()


def exhaust_log(connection):
    """Uses up the files of the write-ahead log. On a full disk, Postgres then goes down."""
    with contextlib.suppress(psycopg.OperationalError):
        for _ in range(100):
            connection.execute("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
        raise AssertionError("Postgres found room")
