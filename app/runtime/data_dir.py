"""The data folder: one service at a time, where it can be reached, and the room on its disk."""

import contextlib
import errno
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from app.errors import SetupError

RESERVE_MIB = 20
"""Postgres stops dead when it cannot add a 16 MiB file to its write-ahead log."""


def is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < RESERVE_MIB * 2**20


def no_room(folder: Path) -> SetupError:
    return SetupError(
        f"The disk that holds {folder} is full; free {RESERVE_MIB} MiB or more on it, and start "
        "again. Nothing is lost."
    )


class Running(BaseModel):
    url: str
    database_url: str
    ollama_url: str | None
    openai_url: str | None = None


class DataDirBusyError(SetupError):
    pass


@contextlib.contextmanager
def locked(data_dir: Path, wait_seconds: float) -> Iterator[None]:
    lock = FileLock(data_dir / "lock")
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        found = running(data_dir)
        raise DataDirBusyError(
            f"Another flipgrade is using {data_dir}{f' at {found.url}' if found else ''}; "
            "use that one, stop it, or choose another --data-dir."
        ) from None
    except OSError as error:
        raise SetupError(
            f"{data_dir} cannot be written ({error.strerror}); choose another --data-dir."
        ) from None
    try:
        _note(data_dir).unlink(missing_ok=True)
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC and is_full(data_dir):
            raise no_room(data_dir) from None
        raise
    finally:
        lock.release()


@contextlib.contextmanager
def announced(data_dir: Path, service: Running) -> Iterator[None]:
    """Lets other commands find the service. The caller must hold the lock."""
    draft = _note(data_dir).with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(service.model_dump_json())
    draft.replace(_note(data_dir))
    try:
        yield
    finally:
        _note(data_dir).unlink(missing_ok=True)


def running(data_dir: Path) -> Running | None:
    """The service that holds the folder, once it is ready. A killed one leaves only its note."""
    try:
        service = Running.model_validate_json(_note(data_dir).read_bytes())
        with FileLock(data_dir / "lock", timeout=0):
            return None
    except Timeout:
        return service
    except (OSError, ValueError):
        return None


def _note(data_dir: Path) -> Path:
    return data_dir / "service.json"
