"""A stored trace's frames. Each image is stored once, and deleted with the last run that has it.

Its document lists them with a null `image`, and the table `frames` has the images. A trace from
before that table holds its data URLs itself, and has no rows there.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

from sqlalchemy import Connection, Select, bindparam, func, select, text
from sqlalchemy.orm import Session

from app.db.database import among, among_hashes, driver
from app.db.tables import Run, StoredFrame, StoredImage, StoredTrace
from app.errors import NotFoundError
from graders.client import frame_route
from graders.frames import Frame, Located, entries_in, from_data_url, is_data_url, media_type_of
from graders.readers.records import MIB

_LOCK = 0x696D6167
_CONTENT = select(StoredImage.content).where(StoredImage.digest == bindparam("digest"))
_INSERT = (
    "INSERT INTO images (digest, media_type, content) VALUES (%b, %s, %b) ON CONFLICT DO NOTHING"
)
_RELEASE = text("""
    WITH released AS (DELETE FROM frames WHERE run_pk = :run RETURNING digest)
    DELETE FROM images WHERE digest IN (SELECT digest FROM released) AND NOT EXISTS (
        SELECT FROM frames WHERE frames.digest = images.digest AND run_pk <> :run
    )
""")


class NewImages(AbstractContextManager["NewImages"]):
    """A request's images. They wait on disk, to be written last and in the order of their digests.

    So two requests that share images cannot deadlock, and a deletion waits for neither for long.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(max_size=MIB)  # noqa: SIM115
        self._held: dict[bytes, tuple[str, int, int]] = {}

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, images: Iterable[Located]) -> None:
        for image in images:
            if (digest := bytes.fromhex(image.digest)) not in self._held:
                self._held[digest] = image.media_type, self._file.tell(), image.size
                self._file.write(image.read())

    def write(self, session: Session) -> None:
        if not self._held:
            return
        # Until the commit, no deletion takes an image that is found to be stored.
        session.execute(select(func.pg_advisory_xact_lock_shared(_LOCK)))
        stored = select(StoredImage.digest).where(among_hashes(StoredImage.digest, self._held))
        with driver(session).cursor() as cursor:
            for digest in sorted(self._held.keys() - set(session.scalars(stored))):
                media_type, start, size = self._held[digest]
                self._file.seek(start)
                cursor.execute(_INSERT, (digest, media_type, self._file.read(size)))


def read_image(connection: Connection | Session, digest: bytes) -> bytes:
    content: bytes | None = connection.scalar(_CONTENT, {"digest": digest})
    if content is None:
        raise NotFoundError("The frame's run has just been deleted.")
    return content


def release(session: Session, run_pk: int) -> None:
    """Deletes a run's frames, and the images that no other run has."""
    if session.scalar(select(StoredFrame.run_pk).where(StoredFrame.run_pk == run_pk).limit(1)):
        # Two runs that are deleted together would each leave a shared image to the other.
        session.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        session.execute(_RELEASE, {"run": run_pk})


IMAGE_SIZE = func.octet_length(StoredImage.content)
ReadImage = Callable[[bytes], bytes]
"""From a digest to the image."""


def locate(session: Session, documents: Mapping[int, dict[str, Any]], read: ReadImage) -> None:
    """Makes each stored frame's `image` its route, from which `Episode.frames` can read it."""
    if not (pks := address(session, documents)):
        return
    query = _frames(StoredFrame.trace_pk, StoredFrame.number, IMAGE_SIZE)
    for digest, media_type, pk, number, size in session.execute(
        query.where(among(StoredFrame.trace_pk, pks))
    ):
        entry = documents[pk]["frames"][number]
        content = partial(read, digest)
        entry["image"] = Located.at(entry["image"], content, media_type, digest.hex(), size)


def address(session: Session, documents: Mapping[int, dict[str, Any]]) -> list[int]:
    """Makes each stored frame's `image` its route, as text. Returns the traces that have any."""
    listing = [pk for pk, document in documents.items() if "frames" in document]
    if not listing:
        return []
    query = select(StoredFrame.trace_pk, Run.name).join(Run, Run.pk == StoredFrame.run_pk)
    found = session.execute(
        query.where(among(StoredFrame.trace_pk, listing), StoredFrame.number == 0)
    ).all()
    for pk, run in found:
        start = frame_route(run, documents[pk]["id"])
        for number, entry in enumerate(documents[pk]["frames"]):
            entry["image"] = f"{start}/{number}"
    return [pk for pk, _ in found]


def find_frame(session: Session, run: Run, trace_pk: int, number: int) -> Frame:
    own = (StoredFrame.run_pk == run.pk, StoredFrame.trace_pk == trace_pk)
    if found := session.execute(_frames().where(*own, StoredFrame.number == number)).first():
        digest, media_type = found
        return Frame(partial(read_image, session, digest), media_type, digest=digest.hex())
    if count := session.scalar(select(func.count()).select_from(StoredFrame).where(*own)):
        raise _no_such(number, count)
    query = select(StoredTrace.document).where(StoredTrace.pk == trace_pk)
    document = json.loads(session.scalar(query.where(StoredTrace.run_pk == run.pk)) or "{}")
    if number >= len(entries := entries_in(document.get("frames"))):
        raise _no_such(number, len(entries))
    with suppress(ValueError):
        if is_data_url(url := entries[number]["image"]):
            image = from_data_url(url)
            return Frame(image, media_type_of(image))
    raise NotFoundError(f"Frame {number} is no raster image; the trace's JSON has it as it came.")


def _frames(*columns: Any) -> Select[*tuple[Any, ...]]:
    image = (StoredImage.digest, StoredImage.media_type)
    return select(*image, *columns).join_from(StoredFrame, StoredImage)


def _no_such(number: int, count: int) -> NotFoundError:
    has = f"its frames are numbered from 0 to {count - 1}" if count else "it has no frames"
    return NotFoundError(f"The trace has no frame {number}; {has}.")
