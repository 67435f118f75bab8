"""An episode's camera frames, from images in any form that a simulator holds them in."""

from collections.abc import Mapping
from typing import Any

from graders.errors import InputError, Problem
from graders.frames import encoded, picture_of
from graders.recorders.flipgrade_recorder import Film

Images = Mapping[str | None, Any]
"""By camera. Each is an array of pixels, a Pillow image, or an image file's bytes."""


class ImageFilm(Film):
    def __init__(self, every: int, *, lossless: bool = False) -> None:
        super().__init__(every)
        self._lossless = lossless
        self._waiting: dict[str | None, tuple[int, Any]] = {}

    def add(self, step: int, images: Images) -> None:
        """An image that is not due is encoded only if it turns out to be its camera's last."""
        for camera, image in images.items():
            self._waiting.pop(camera, None)
            if self.is_due(step):
                self.keep(step, camera, encoded(picture_of(image), lossless=self._lossless))
            else:
                self._waiting[camera] = step, picture_of(image)

    def frames(self) -> list[dict[str, Any]]:
        for camera, (step, picture) in self._waiting.items():
            self.keep(step, camera, encoded(picture, lossless=self._lossless))
        self._waiting.clear()
        return super().frames()


def check_every(every: Any, place: str) -> None:
    if not isinstance(every, int) or every < 1:
        fix = "give the steps between frames, as a whole number from 1"
        raise InputError(Problem(place, "frames_every", f"is {every!r}", fix))
