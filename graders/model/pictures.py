"""Images as a model gets them: small, in a format that every server reads, and in a message."""

import base64
import hashlib
from dataclasses import dataclass, field
from io import BytesIO
from typing import Literal, Self

import numpy as np
from PIL import Image, ImageOps

from graders.model.protocol import Model

LONGEST_SIDE = 512
"""In pixels. Many models spend tokens in proportion to an image's area."""
_MOST_BYTES = 4 * LONGEST_SIDE**2
_SENT_AS_THEY_ARE = {"PNG": "image/png", "JPEG": "image/jpeg"}


@dataclass(frozen=True)
class Picture:
    data: bytes = field(repr=False)
    media_type: str
    name: str = field(compare=False)
    """What the record of a call says in its place."""

    @classmethod
    def of(cls, image: bytes, name: str = "image") -> Self:
        """From an image file. Raises `OSError` or `ValueError` where that cannot be decoded."""
        with Image.open(BytesIO(image)) as opened:
            media_type = _SENT_AS_THEY_ARE.get(opened.format or "")
            small = max(opened.size) <= LONGEST_SIDE and len(image) <= _MOST_BYTES
            plain = opened.mode in ("RGB", "RGBA", "L") and not opened.getexif()
            if media_type and small and plain:
                return cls(image, media_type, name)
            shrunk(opened, LONGEST_SIDE).save(file := BytesIO(), "PNG")
        return cls(file.getvalue(), "image/png", name)

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """Upright, in RGB, and at most `side` pixels each way."""
    image.draft("RGB", (side, side))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow would clip a 16-bit depth image to white.
        depths = np.asarray(image, np.float32)
        image = Image.fromarray((depths * (255 / max(float(depths.max()), 1))).astype(np.uint8))
    image.info.pop("transparency", None)
    image = image.convert("RGB")
    image.thumbnail((side, side))
    return image


@dataclass(frozen=True)
class Showing:
    """A user's message with a picture after its text."""

    content: str
    picture: Picture
    role: Literal["user"] = "user"


def can_see(model: Model) -> bool:
    """Whether it may be given a `Showing`. A `Model` says so with an optional `sees`."""
    return bool(getattr(model, "sees", False))


def vision_is_off(model: Model) -> bool:
    """Whether frames are for people only. A `Model` says so with an optional `vision` of False."""
    return getattr(model, "vision", None) is False
