"""What a step of a wrapped Gymnasium environment did underneath: its time, any reset, its frames.

Wrappers and environments repeat actions and reset themselves without saying so, and Gymnasium has
no hook for either. So the innermost environment's `step` and `reset` are tapped.
"""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from graders.errors import InputError, Problem
from graders.recorders.film import ImageFilm, Images, check_every

_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Gymnasium's, its older one, and Stable-Baselines3's."""


class Moment(NamedTuple):
    observation: Any
    info: dict[str, Any]


class Stepped(NamedTuple):
    """One step, as it really went."""

    reset: bool
    end: Moment | None
    """Where the action led. None where a reset has hidden that."""
    start: Moment | None
    """Where the next episode begins, after a reset that shows it."""


class _Tap:
    """A class and no closure, so that a copy of the environment calls its own method."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.__wrapped__ = method
        self.calls = 0
        self.returned: Any = None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.returned = self.__wrapped__(*arguments, **options)
        self.calls += 1
        return self.returned


class Watch:
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._base = env.unwrapped
        self._step, self._reset = self._tapped("step"), self._tapped("reset")
        self._clock_before: float | None = None

    def before_step(self) -> None:
        self._step.calls = self._reset.calls = 0
        self._clock_before = self._clock()

    @property
    def repeats(self) -> int:
        """How many times the innermost environment has stepped since `before_step`."""
        return self._step.calls

    @property
    def dt(self) -> float | None:
        """Seconds in one step of the innermost environment, where it says."""
        return _number(getattr(self._base, "dt", None))

    @property
    def tells_time(self) -> bool:
        return bool(self.dt) or self._clock() is not None

    def seconds(self) -> float | None:
        """Since `before_step`, by the simulator's clock or else by its steps."""
        if (elapsed := self._elapsed()) > 0 and not self._reset.calls:
            return elapsed
        return self.dt * self.repeats if self.dt and self.repeats else None

    def after_step(self, seen: Moment, done: bool) -> Stepped:
        reset = self._reset.calls > 0 or self._elapsed() < 0
        for key in _FINAL_KEYS if done or reset else ():
            if (final := seen.info.get(key)) is not None:
                info = seen.info.get("final_info")
                return Stepped(
                    True, Moment(final, info if isinstance(info, dict) else seen.info), seen
                )
        if not reset:
            return Stepped(False, seen, None)
        if not self.repeats:
            return Stepped(True, None, seen)
        if self._reset.calls:
            last, first = self._step.returned, Moment(*self._reset.returned)
            # Equal ones may be one array, which the reset has overwritten.
            if not data_equivalence(last[0], first.observation, exact=True):
                if data_equivalence(seen.observation, last[0], exact=True):
                    return Stepped(True, seen, first)
                if data_equivalence(seen.observation, first.observation, exact=True):
                    return Stepped(True, Moment(last[0], last[-1]), seen)
            elif data_equivalence(seen.observation, first.observation, exact=True):
                return Stepped(True, None, seen)
        return Stepped(True, None, None)

    def _tapped(self, name: str) -> _Tap:
        if not isinstance(method := getattr(self._base, name), _Tap):
            setattr(self._base, name, method := _Tap(method))
        return method

    def _clock(self) -> float | None:
        """MuJoCo's."""
        return _number(getattr(getattr(self._base, "data", None), "time", None))

    def _elapsed(self) -> float:
        now = None if self._clock_before is None else self._clock()
        return 0 if now is None or self._clock_before is None else now - self._clock_before


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, (float, Real)) else None


_OR_CAMERAS = 'or pass cameras=lambda observation, info: {"front": image}'
_END_UNSEEN = (
    "The environment reset itself within a step, so that step has no frame. To get one, read the "
    "image from the observation, with cameras=."
)


class Camera:
    """Rendering is slow, so a step that is not due is rendered only once the episode has ended."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        every: int,
        probe: Callable[[Any, dict[str, Any]], Any] | None,
        warn: Callable[[str], None],
    ) -> None:
        check_every(every, "RecordTraces")
        if probe is None and env.render_mode != "rgb_array":
            cause = f"has render_mode={env.render_mode!r}, so it gives no frames"
            fix = f'make it with render_mode="rgb_array", {_OR_CAMERAS}'
            raise InputError(Problem("RecordTraces", "env", cause, fix))
        self._env, self._every, self._probe, self._warn = env, every, probe, warn
        self._film = ImageFilm(every)
        self._latest: tuple[int, Moment] | None = None
        self._has_worked = False

    def begin(self, start: Moment) -> ImageFilm:
        self._film = ImageFilm(self._every)
        self.see(0, start)
        return self._film

    def see(self, step: int, moment: Moment) -> None:
        self._latest = step, moment
        if self._film.is_due(step):
            self.catch_up()

    def see_past_reset(self, step: int, end: Moment | None, start: Moment | None) -> None:
        """The simulator shows the next episode by now, and only an observation shows this one."""
        probe = self._probe
        if probe and end and start and not data_equivalence(probe(*end), probe(*start), exact=True):
            self._latest = step, end
            self.catch_up()
        else:
            self._warn(_END_UNSEEN)

    def look_away(self) -> None:
        """The simulator is about to leave the latest step."""
        self._latest = None

    def catch_up(self) -> None:
        """Takes the latest step's frames, if they are not taken yet."""
        if self._latest is None:
            return
        (step, moment), self._latest = self._latest, None
        try:
            self._film.add(step, self._images(moment))
        except Exception as error:
            cause = f"gave no frame ({type(error).__name__}: {error})"
            if self._has_worked:
                # The steps of a long run are worth more than its pictures.
                self._warn(f"The camera {cause}, so some frames are missing.")
                return
            fix = f"with MuJoCo and no display, set MUJOCO_GL=egl or osmesa; {_OR_CAMERAS}"
            if self._probe:
                fix = "return an array of height by width by 3, or a dictionary of them by camera"
            field = "cameras" if self._probe else "env.render()"
            raise InputError(Problem("RecordTraces", field, cause, fix)) from error
        self._has_worked = True

    def _images(self, moment: Moment) -> Images:
        seen = self._probe(*moment) if self._probe else self._env.render()
        if isinstance(seen, Mapping):
            return {str(camera): image for camera, image in seen.items()}
        return {None: seen}
