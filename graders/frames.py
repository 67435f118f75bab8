"""Camera frames: images as bytes and data URLs, and a trace's `frames` key."""

import base64
import binascii
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from typing import Any, Self

import numpy as np
from PIL import Image

Entries = list[dict[str, Any]]
LONGEST_SIDE = 1024

_LINK = re.compile(r"(?!file:)[a-z][a-z\d+.-]{1,20}://", re.IGNORECASE)
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
    "image/gif": rb"GIF8[79]a",
    "image/bmp": rb"BM",
}
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


def raster_type(image: bytes) -> str | None:
    """The media type that the first bytes give; None for anything that a frame cannot be."""
    found = (kind for kind, start in _SIGNATURES.items() if re.match(start, image, re.DOTALL))
    return next(found, None)


def media_type_of(image: bytes) -> str:
    if (media_type := raster_type(image)) is None:
        raise ValueError("The image is no PNG, JPEG, WebP, GIF or BMP file.")
    return media_type


def data_url(image: bytes, media_type: str | None = None) -> str:
    """An image file's bytes as a frame's `image`. The media type defaults to the content's."""
    return f"data:{media_type or media_type_of(image)};base64,{base64.b64encode(image).decode()}"


def is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def from_data_url(url: str) -> bytes:
    """Its base64 may be wrapped, unpadded or URL-safe. Raises `ValueError` for anything else."""
    text = url.partition(",")[2]
    try:
        return base64.b64decode(text, validate=True)
    except binascii.Error:
        text = text.translate(_URL_SAFE)
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


class Located(str):
    """A frame's `image` that says where the image is, and can read it: a path, or a route.

    No JSON parser makes one, so text that only looks like a path is never read.
    """

    read: Callable[[], bytes]
    media_type: str
    digest: str
    size: int

    @classmethod
    def at(
        cls, where: str, read: Callable[[], bytes], media_type: str, digest: str, size: int
    ) -> Self:
        image = cls(where)
        image.read, image.media_type, image.digest, image.size = read, media_type, digest, size
        return image


class Frame:
    """One camera image of an episode. `image` may be a function, which is called at each use."""

    __slots__ = ("_digest", "_image", "_media_type", "camera", "step")

    def __init__(
        self,
        image: bytes | Callable[[], bytes],
        media_type: str | None = None,
        step: int | None = None,
        camera: str | None = None,
        *,
        digest: str | None = None,
    ) -> None:
        self._image, self._media_type, self._digest = image, media_type, digest
        self.step = step
        """The 0-based index of the step that it shows."""
        self.camera = camera

    @property
    def image(self) -> bytes:
        """The image file. It is read now and not kept, so frames that go unused cost nothing."""
        return self._image() if callable(self._image) else self._image

    @property
    def media_type(self) -> str:
        self._media_type = self._media_type or media_type_of(self.image)
        return self._media_type

    @property
    def digest(self) -> str:
        """The image's SHA-256 in hex. A stored frame knows it without reading the image."""
        self._digest = self._digest or hashlib.sha256(self.image).hexdigest()
        return self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        """It names the image, because `grade_many` tells episodes apart by this."""
        return f"Frame(digest={self.digest!r}, step={self.step!r}, camera={self.camera!r})"

    @property
    def _identity(self) -> tuple[str, int | None, str | None]:
        return self.digest, self.step, self.camera


def is_entry(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("image"), str)


def is_link(image: str) -> bool:
    return _LINK.match(image) is not None


def entries_in(value: Any) -> Entries:
    """A list of objects that each have an `image` as text. Any other value is the user's own.

    So is a list of links to other servers, which nothing here fetches.
    """
    if not isinstance(value, list) or not all(map(is_entry, value)):
        return []
    return [] if lists_links(value) else value


def lists_links(value: Any) -> bool:
    return bool(value and isinstance(value, list)) and all(
        is_entry(entry) and is_link(entry["image"]) for entry in value
    )


def holds_images(entries: Entries) -> bool:
    """False where some `image` is a path that no reader has opened."""
    return all(isinstance(e["image"], Located) or is_data_url(e["image"]) for e in entries)


def frames_in(value: Any) -> tuple[Frame, ...]:
    """It opens no path, since the service calls it too."""
    entries = entries_in(value)
    return tuple(map(_frame, entries)) if holds_images(entries) else ()


def inlined(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each with its image as a data URL, read when its turn comes."""
    for entry in entries:
        if isinstance(image := entry["image"], Located):
            yield entry | {"image": data_url(image.read(), image.media_type)}
        else:
            yield entry


def inline_size(entries: Iterable[dict[str, Any]]) -> int:
    """About how many characters their images take as data URLs."""
    images = (entry["image"] for entry in entries)
    return sum(i.size * 4 // 3 + 26 if isinstance(i, Located) else len(i) for i in images)


def step_of(entry: dict[str, Any]) -> int | None:
    """Tables write 3 as 3.0 or as text."""
    step = entry.get("step")
    if (type(step) is float and step.is_integer()) or (
        type(step) is str and re.fullmatch(r"[0-9]{1,9}", step)
    ):
        step = int(step)
    return step if type(step) is int and 0 <= step < 2**31 else None


def camera_of(entry: dict[str, Any]) -> str | None:
    """Simulators also number their cameras."""
    camera = entry.get("camera")
    return str(camera) if isinstance(camera, str) or type(camera) is int else None


def _frame(entry: dict[str, Any]) -> Frame:
    image, place = entry["image"], (step_of(entry), camera_of(entry))
    if isinstance(image, Located):
        return Frame(image.read, image.media_type, *place, digest=image.digest)
    return Frame(partial(from_data_url, image), None, *place)


def encoded(picture: Image.Image, *, lossless: bool = False) -> str:
    file = BytesIO()
    if lossless:
        picture.save(file, "PNG", compress_level=3)
    else:
        picture.save(file, "JPEG", quality=88)
    return data_url(file.getvalue())


def picture_of(image: Any) -> Image.Image:
    """A copy, since simulators reuse their arrays."""
    if isinstance(image, bytes):
        image = Image.open(BytesIO(image), formats=("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF"))
    elif not isinstance(image, Image.Image):
        image = Image.fromarray(_pixels(image))
    picture: Image.Image = image.convert("RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return picture


def _pixels(image: Any) -> Any:
    pixels = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    shape = pixels.shape
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or (pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,))):
        found = f"an array of shape {shape}" if shape else repr(image)[:60]
        raise ValueError(f"it gave {found}, which is no image")
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = np.rint(pixels * 255)
    if not 0 <= pixels.min() <= pixels.max() <= 255:
        raise ValueError("its pixels are neither from 0 to 255 nor from 0.0 to 1.0")
    return pixels.astype(np.uint8)
