"""The files that a data set names, which must lie in its own folder, and its videos' frames."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

from graders.readers.files import LFS_CAUSE, LFS_FIX, is_lfs_pointer, needs_formats

DOWNLOAD = "download or copy it again"
# A playlist under a video's name would have FFmpeg open other files, or addresses.
_ONLY_VIDEO = {"format_whitelist": "mov,mp4,matroska,webm,avi", "protocol_whitelist": "none"}


class UnusableError(Exception):
    """One part of a data set cannot be used. The rest may be whole."""

    def __init__(self, part: str, cause: str, fix: str = DOWNLOAD) -> None:
        super().__init__(f"{part} {cause}; {fix}")
        self.part, self.cause, self.fix = part, cause, fix


def damaged(part: str) -> UnusableError:
    return UnusableError(part, "is cut short or damaged")


class Folder:
    def __init__(self, root: Path) -> None:
        self.root, self.real = root, root.resolve()
        self._allowed = [self.real]
        # In Hugging Face's cache, every file of a snapshot is a link to a blob.
        for snapshots in (each for each in self.real.parents if each.name == "snapshots"):
            self._allowed += [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]

    def file(self, name: str) -> Path:
        """Raises `UnusableError` unless the file itself is there."""
        real = Path(os.path.realpath(self.real / name.replace("\0", "")))
        if not any(real.is_relative_to(each) for each in self._allowed):
            fix = "put the file itself there (`cp -rL` copies what links point to)"
            raise UnusableError(name, "leads outside the data set's folder", fix)
        if not real.is_file():
            raise UnusableError(name, "is missing", "download it")
        if not os.access(real, os.R_OK):
            raise UnusableError(name, "cannot be read", "check its permissions")
        if is_lfs_pointer(real):
            raise UnusableError(name, LFS_CAUSE, LFS_FIX)
        return real


class Gaps:
    """What is left out, told once for each cause however many episodes it touches."""

    def __init__(self) -> None:
        self._episodes: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        self._parts: defaultdict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)

    def add(self, loss: str, episode: int, why: UnusableError) -> None:
        """`loss` stands before the episodes' numbers: "left out", "no frames for"."""
        self._episodes[loss, why.cause, why.fix].append(episode)
        self._parts[loss, why.cause, why.fix][why.part] = None

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each as its cause and its fix."""
        for (loss, cause, fix), numbers in self._episodes.items():
            first, *others = self._parts[loss, cause, fix]
            episodes = sorted(set(numbers))
            which = f"episode {episodes[0]}"
            if len(episodes) > 1:
                which = f"{len(episodes):,} episodes ({_spans(episodes)})"
            more = f" (and {len(others):,} more like it)" if others else ""
            yield f"{loss} {which}: {first}{more} {cause}", fix


def _spans(numbers: Iterable[int]) -> str:
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def length_of(folder: Folder, name: str) -> tuple[int, float]:
    """A video's count of frames, and how many it has in a second. Raises `UnusableError`."""
    with needs_formats(folder.root / name):
        import av
    try:
        with folder.file(name).open("rb") as file, av.open(file, "r", options=_ONLY_VIDEO) as video:
            stream = video.streams.video[0]
            if stream.frames and stream.average_rate:
                return stream.frames, float(stream.average_rate)
    except (av.FFmpegError, OSError, IndexError, ValueError):
        pass
    raise damaged(name)


class Videos:
    """One camera's files. The last stays open, since it may hold the next episode too."""

    def __init__(self, folder: Folder, fps: float) -> None:
        self._folder, self._half_frame = folder, 0.5 / fps
        self._open = ExitStack()
        self._name: str | None = None
        self._video: Any = None

    def close(self) -> None:
        self._name = None
        self._open.close()

    def frame(self, name: str, seconds: float) -> Any:
        """Its pixels. Raises `UnusableError`, and never gives a frame of another moment."""
        with needs_formats(self._folder.root / name):
            import av
        try:
            if name != self._name:
                self.close()
                file = self._open.enter_context(self._folder.file(name).open("rb"))
                self._video = self._open.enter_context(av.open(file, "r", options=_ONLY_VIDEO))
                self._name = name
            found = self._decoded(seconds)
        except (av.FFmpegError, OSError, IndexError, ValueError, OverflowError):
            self.close()
            raise damaged(name) from None
        if found is None:
            raise UnusableError(name, "has no frame at the time of a step")
        return found.to_ndarray(format="rgb24")

    def _decoded(self, seconds: float) -> Any:
        stream = self._video.streams.video[0]
        # A seek may land late where frames are stored out of order, so the second starts earlier.
        for start in (seconds + self._half_frame / 2, max(0, seconds - 1)):
            self._video.seek(int(start / stream.time_base), stream=stream)
            for frame in self._video.decode(stream):
                if frame.time is None or frame.time > seconds + self._half_frame:
                    break
                if frame.time >= seconds - self._half_frame:
                    return frame
        return None
