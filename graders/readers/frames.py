"""Checks a trace's frames, and finds the images that it names by path."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from functools import partial
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any

from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin
from PIL.WebPImagePlugin import WebPImageFile

from graders.errors import InputError, Problem
from graders.frames import (
    Entries,
    Located,
    camera_of,
    from_data_url,
    holds_images,
    inline_size,
    is_data_url,
    is_entry,
    is_link,
    raster_type,
    step_of,
)
from graders.readers.files import LFS_START
from graders.readers.records import DEFAULT_LIMITS, SizeLimits, limits_from_environment, shown
from graders.traces import Trace
from graders.traces.document import plain

# Not `Image.open`, which has a pixel limit of its own, warns past it, and hides the size.
_READERS: dict[str, Callable[[BytesIO], Image.Image]] = {
    "image/png": PngImagePlugin.PngImageFile,
    "image/jpeg": JpegImagePlugin.JpegImageFile,
    "image/webp": WebPImageFile,
    "image/gif": GifImagePlugin.GifImageFile,
    "image/bmp": BmpImagePlugin.BmpImageFile,
}
_AS_DATA_URL = 'give "data:image/png;base64," and then the file\'s bytes in base64'
_LONGEST_PATH = 4096


class _Refused(Exception):  # noqa: N818
    """With a cause and a fix."""


class _OverPixelLimit(Exception):  # noqa: N818
    """With the size."""


Find = Callable[[str], Path]
"""From an `image` that is no data URL to its file."""


def anywhere(image: str) -> Path:
    """For a program's own traces, which may name any of its files."""
    return Path(os.path.expanduser(image)).absolute()  # noqa: PTH111 (it raises for an unknown user)


def beside(source: Path) -> Find:
    """For a file's traces, which may come from anyone, and so name only what came with them."""

    def find(image: str) -> Path:
        folder = Path(os.path.realpath(source if source.is_dir() else source.parent))
        path = Path(os.path.realpath(folder / image))
        if "\\" in image and not os.path.lexists(path):
            path = Path(os.path.realpath(folder / image.replace("\\", "/")))
        if not path.is_relative_to(folder):
            fix = "copy the image into that folder, and give its path from there"
            raise _Refused(f"is {shown(image)}, which leads outside the folder {folder}", fix)
        return path

    return find


def nowhere(image: str) -> Path:
    """For a request or a pipe, which has no folder."""
    fix = f"{_AS_DATA_URL}, or let `graders import FILE` or the Python client read the path"
    raise _Refused(f"is {shown(image)}, not a data URL, and no path is read here", fix)


def plain_trace(trace: Mapping[str, Any]) -> Any:
    """Like `plain`, but it copies no image."""
    frames = trace.get("frames") if isinstance(trace, Mapping) else None
    if not isinstance(frames, list) or not all(map(is_entry, frames)):
        return plain(trace)
    copy = plain({**trace, "frames": [entry | {"image": None} for entry in frames]})
    for entry, given in zip(copy["frames"], frames, strict=True):
        entry["image"] = given["image"]
    return copy


def with_images(
    trace: Trace, place: str, find: Find = anywhere, limits: SizeLimits = DEFAULT_LIMITS
) -> Trace:
    """The trace with its frames checked, and each path ready to be read when it is needed."""
    if not (entries := trace.frame_entries):
        return trace
    found = [
        entry if is_data_url(entry["image"]) else entry | {"image": image}
        for entry, image in zip(entries, _checked(entries, place, find, limits), strict=True)
    ]
    return trace.model_copy(update={"frames": found})


def with_decoded_frames(trace: Trace, place: str, limits: SizeLimits) -> Trace:
    """For storing it: each data URL is checked, and is then known by its image's bytes."""
    if not (entries := trace.frame_entries):
        return trace
    images = _checked(entries, place, nowhere, limits)
    found = [entry | {"image": image} for entry, image in zip(entries, images, strict=True)]
    return trace.model_copy(update={"frames": found})


def with_plain_frames(trace: Trace) -> Trace:
    """A program may have given a `Path` for an image, or NumPy's number for a step."""
    frames = (trace.model_extra or {}).get("frames")
    if not isinstance(frames, list) or not all(
        isinstance(e, dict) and isinstance(e.get("image"), str | PurePath) for e in frames
    ):
        return trace
    return trace.model_copy(update=plain_trace({"frames": frames}))


def with_paths_opened(trace: Trace) -> Trace:
    """For grading in a program. Frames that hold their images are left as they are."""
    if holds_images((trace := with_plain_frames(trace)).frame_entries):
        return trace
    return with_images(trace, "trace", limits=limits_from_environment())


def _checked(entries: Entries, place: str, find: Find, limits: SizeLimits) -> list[Located]:
    """Their images. Every limit that needs no decoding is checked before any image is decoded."""
    if len(entries) > limits.max_frames:
        raise limits.too_many_frames(place)
    images: list[Located] = []
    size, decoded, number = 0, set[str](), 0
    try:
        for number, entry in enumerate(entries):
            _check_keys(entry, place, number)
            images.append(_located(entry["image"], place, number, find, limits))
            if (size := size + inline_size([{"image": images[-1]}])) > limits.max_request_bytes:
                raise limits.frames_too_large(place)
        for number, image in enumerate(images):  # noqa: B007
            if image.digest not in decoded:
                _decode(image.read(), image.media_type)
                decoded.add(image.digest)
    except _OverPixelLimit as over:
        raise limits.too_many_pixels(place, number, str(over)) from None
    except _Refused as refused:
        raise InputError(Problem(place, f"frames[{number}].image", *refused.args)) from None
    return images


def _check_keys(entry: dict[str, Any], place: str, number: int) -> None:
    for key, read, fix in (
        ("step", step_of, "use the index of a step, from 0"),
        ("camera", camera_of, "use text"),
    ):
        given = entry.get(key)
        is_missing = given is None or given != given or given == "NaN"
        if not is_missing and read(entry) is None:
            raise InputError(Problem(place, f"frames[{number}].{key}", f"is {shown(given)}", fix))


def _located(image: str, place: str, number: int, find: Find, limits: SizeLimits) -> Located:
    if isinstance(image, Located):
        return image
    read: Callable[[], bytes]
    if is_data_url(image):
        where, read = "", partial(_from_text, image)
    else:
        path = _file_of(image, find)
        where, read = str(path), partial(_from_file, path, limits.max_frame_bytes + 1)
    if len(content := read()) > limits.max_frame_bytes:
        raise limits.frame_too_large(place, number)
    if (media_type := raster_type(content)) is None:
        raise _no_raster(content)
    try:
        width, height = _READERS[media_type](BytesIO(content)).size
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _OverPixelLimit("far more") from None
    except Exception as error:  # Decoders raise many kinds on bad bytes.
        raise _corrupt(error) from None
    if width * height > limits.max_frame_pixels:
        raise _OverPixelLimit(f"{width:,} by {height:,}")
    if where:
        read = partial(_again, read, place, number)
    return Located.at(where, read, media_type, hashlib.sha256(content).hexdigest(), len(content))


def _file_of(image: str, find: Find) -> Path:
    if image.startswith("/v1/runs/"):
        fix = "take the trace from `graders export --format jsonl`, which holds its images"
        raise _Refused("is the address of a stored frame, not the image", fix)
    if is_link(image):
        raise _Refused(f"is {shown(image)}, a link, which is never fetched", _AS_DATA_URL)
    if not image or len(image) > _LONGEST_PATH or not image.isprintable():
        raise _Refused(f"is {shown(image)}, neither a data URL nor a path", _AS_DATA_URL)
    return find(image)


def _from_text(url: str) -> bytes:
    if not url[:200].partition(",")[0].lower().endswith(";base64"):
        raise _Refused("is a data URL that is not in base64", _AS_DATA_URL)
    try:
        return from_data_url(url)
    except ValueError:
        raise _Refused("is a data URL whose base64 is not valid", _AS_DATA_URL) from None


def _from_file(path: Path, most: int) -> bytes:
    try:
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG((found := path.stat()).st_mode):
            raise _Refused(f"is {path}, which is no file", "name an image file")
        with path.open("rb") as file:
            return file.read(min(most, found.st_size))
    except OSError as error:
        cause = f"is {str(path)[:300]}, which cannot be read ({error.strerror})"
        raise _Refused(cause, "check the path") from None


def _again(read: Callable[[], bytes], place: str, number: int) -> bytes:
    """A file may have gone since it was checked."""
    try:
        return read()
    except _Refused as refused:
        raise InputError(Problem(place, f"frames[{number}].image", *refused.args)) from None


def _decode(content: bytes, media_type: str) -> None:
    try:
        _READERS[media_type](BytesIO(content)).verify()
        picture = _READERS[media_type](BytesIO(content))
        picture.draft(None, (1, 1))  # A JPEG is read to its end, at a fraction of the cost.
        picture.load()
    except Exception as error:
        raise _corrupt(error) from None


def _no_raster(content: bytes) -> _Refused:
    if content.startswith(LFS_START):
        return _Refused("is a Git LFS pointer, not the image", "run `git lfs pull`")
    cause = "is no PNG, JPEG, WebP, GIF or BMP image" if content else "is empty"
    return _Refused(cause, "save the frame as PNG or JPEG")


def _corrupt(error: Exception) -> _Refused:
    return _Refused(f"is a corrupt image ({str(error)[:80]})", "save or copy it again in full")
