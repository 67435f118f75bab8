"""An episode's camera frames while it is recorded: every Nth step, and few enough to be stored."""

from collections.abc import Mapping
from typing import Any

from graders.errors import InputError, Problem
from graders.frames import encoded, picture_of

MOST_FRAMES = 1000
MOST_BYTES = 64 * 2**20
"""As data URLs. It is half a request of the default size, and the recorder holds it in memory."""

Images = Mapping[str | None, Any]
"""By camera. Each is an array of pixels, a Pillow image, or an image file's bytes."""


class Film:
    """When it outgrows its limits, it keeps every second step, and so stays evenly spaced."""

    def __init__(self, every: int, *, lossless: bool = False) -> None:
        self.every = every
        self._lossless = lossless
        self._urls: dict[tuple[int, str | None], str] = {}
        self._bytes = 0
        self._last: dict[str | None, int] = {}
        self._waiting: dict[str | None, tuple[int, Any]] = {}

    def is_due(self, step: int) -> bool:
        return step % self.every == 0

    def add(self, step: int, images: Images) -> None:
        """An image that is not due is kept only if it turns out to be its camera's last."""
        for camera, image in images.items():
            self._waiting.pop(camera, None)
            if self.is_due(step):
                self._keep(step, camera, image)
            else:
                self._waiting[camera] = step, picture_of(image)

    def frames(self) -> list[dict[str, Any]]:
        """A trace's `frames`."""
        while self._waiting:
            camera = next(iter(self._waiting))
            step, image = self._waiting.pop(camera)
            self._keep(step, camera, image)
        return [
            {"image": url, "step": step} | ({} if camera is None else {"camera": camera})
            for (step, camera), url in sorted(self._urls.items(), key=lambda each: each[0][0])
        ]

    def _keep(self, step: int, camera: str | None, image: Any) -> None:
        url = encoded(picture_of(image), lossless=self._lossless)
        if not self.is_due(before := self._last.get(camera, 0)):
            self._bytes -= len(self._urls.pop((before, camera)))
        self._urls[step, camera] = url
        self._last[camera], self._bytes = step, self._bytes + len(url)
        while (len(self._urls) > MOST_FRAMES or self._bytes > MOST_BYTES) and self.every <= step:
            self.every *= 2
            self._urls = {
                (at, its): url
                for (at, its), url in self._urls.items()
                if self.is_due(at) or at == self._last[its]
            }
            self._bytes = sum(map(len, self._urls.values()))


def check_every(every: Any, place: str) -> None:
    if not isinstance(every, int) or every < 1:
        fix = "give the steps between frames, as a whole number from 1"
        raise InputError(Problem(place, "frames_every", f"is {every!r}", fix))
