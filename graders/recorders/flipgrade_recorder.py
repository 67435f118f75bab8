"""Records a rollout loop's episodes as traces for flipgrade. Save it as flipgrade_recorder.py.

It needs only the standard library of Python 3.8, so it runs wherever the simulator does.

    with Recorder("night-7.jsonl", policy="pi0") as recorder:  # Or a service's URL, with run=.
        with recorder.episode("Pick up the apple.", conditions=rules) as episode:
            for t in times:
                episode.step(t=t, action=action, state=scene, contacts=pairs)  # Before the action.
            episode.end(task_success=True, t=t, state=scene, contacts=pairs)
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import difflib
import functools
import http.client
import json
import logging
import numbers
import os
import re
import shlex
import struct
import time
import urllib.parse
import urllib.request
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

MOST_FRAMES = 1000
MOST_BYTES = 64 * 2**20
"""Of frames, as data URLs. It is half a request of the default size, and is held in memory."""

_SIM_KEYS = (
    *("task_success", "unsafe", "cut_short", "cost", "applicable"),
    *("evidence", "steps", "horizon", "physical_hazard"),
)
_READINGS = ("t", "position", "force", "joints", "contacts", "state")
_SETTINGS = ("limits", "up_axis")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_NUMPY_NUMBERS = frozenset("?bBhHiIlLqQefd")
_AWAY_SECONDS = 60
"""A simulator should not wait after every episode for a service that does not answer."""
_log = logging.getLogger(__name__)


class Recorder:
    """Stores each episode as it ends. Other keywords are fields of every trace, such as `run`.

    `to` is a file to append to, a service's URL, or a function that takes a trace. What a service
    does not take within `timeout` seconds is appended to `fallback`. `api_key` defaults to
    GRADERS_API_KEY.
    """

    def __init__(
        self,
        to: str | os.PathLike[str] | Callable[[dict[str, Any]], object],
        *,
        api_key: str | None = None,
        fallback: str | os.PathLike[str] = "flipgrade-traces.jsonl",
        timeout: float = 30,
        **fields: Any,
    ) -> None:
        if "id" in fields:
            raise ValueError("Recorder: an id names one trace; give it to episode(), or give none.")
        self.fields = _copied(fields, "Recorder")
        self.open: list[Episode] = []
        self._warned: set[str] = set()
        self.store: Callable[[dict[str, Any]], object]
        if callable(to):
            self.store = to
        elif isinstance(to, str) and re.search(r"://|^[\w.-]+:\d+/?$", to):
            self.store = _Service(to, api_key, Path(fallback).absolute(), timeout, self.warn).send
        else:
            path = Path(to).expanduser().absolute()
            _append(path, b"")  # A path that will not do fails now, and not after an episode.
            self.store = lambda trace: _append(path, _line(trace))
        atexit.register(self.at_exit)

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        while error and self.open:
            self.open[0].finish(stopped_by(error))
        self.close()

    def episode(self, instruction: str, **fields: Any) -> Episode:
        """Keywords are the trace's fields, such as `task`, `seed` and `conditions`."""
        return Episode(self, {"instruction": instruction, **fields})

    def close(self, how: str = "closed") -> None:
        """Stores the episodes that are still open, as cut short."""
        atexit.unregister(self.at_exit)
        while self.open:
            self.open[0].leave(how)

    def at_exit(self) -> None:
        self.close("the program exited")

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            _log.warning(text)


class Episode:
    """One that is left without `end`, or by an exception, is stored as cut short."""

    def __init__(self, recorder: Recorder, fields: Mapping[str, Any]) -> None:
        self.recorder = recorder
        self.fields = _copied({**recorder.fields, **fields}, "episode()")
        self.steps: list[dict[str, Any]] = []
        self.sim: dict[str, Any] = dict(self.fields.pop("sim", None) or {})
        self._film = Film(1)
        self._filmed: list[int] = []
        recorder.open.append(self)

    def __enter__(self) -> Episode:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self in self.recorder.open:
            self.finish(stopped_by(error) if error else "left without end()")

    def step(self, *, frame: Any = None, **fields: Any) -> None:
        """An action, and how things stood just before it. `state` is the whole scene.

        `frame` is an array of bytes (height by width by 3), a PNG or JPEG file's bytes, or a
        dictionary of those by camera.
        """
        self._check_open()
        step = _copied(fields, f"step {len(self.steps)}")
        _check_shapes(step, len(self.steps))
        if frame is not None:
            for camera, image in frame.items() if isinstance(frame, Mapping) else [(None, frame)]:
                self._film.keep(len(self._filmed), plain(camera), _data_url(image))
            self._filmed.append(len(self.steps))
        self.steps.append(step)

    def end(self, *, sim: Any = None, metrics: Any = None, **fields: Any) -> None:
        """Takes the outcome, such as `task_success`, and how things stand after the last action.

        The episode is stored when this returns.
        """
        self._check_open()
        outcome = {key: fields.pop(key) for key in _SIM_KEYS if key in fields}
        self.sim.update(_copied({**(sim or {}), **outcome}, "end()"))
        if metrics:
            self.fields["metrics"] = {**self.fields.get("metrics", {}), **_copied(metrics, "end()")}
        last = self.steps[-1] if self.steps else {}
        lacking = [key for key in _READINGS if key in last and key not in fields]
        if lacking and "action" in last and not self.sim.get("cut_short"):
            self.recorder.warn(
                f"end() was given no {', '.join(lacking)}, so what the last action did cannot be "
                "checked in full; give it what step() gets, but for the action."
            )
        for key in fields.keys() - {*last, *_READINGS, "frame"}:
            self.recorder.warn(
                f'end() keeps "{key}" with the last step. If it is an outcome, give it in sim=, '
                f"or as one of {', '.join(_SIM_KEYS)}."
            )
        if any(value is not None for value in fields.values()):
            self.step(**fields)
        self.finish()

    def leave(self, how: str) -> None:
        self.finish(f"{how} before its end")

    def finish(self, cut_short: str | None = None) -> None:
        self.recorder.open.remove(self)
        # With an id, a trace that is both sent and imported counts once, and two equal ones twice.
        trace: dict[str, Any] = {"id": None, **self.fields, "steps": self.steps}
        if trace["id"] is None:
            trace["id"] = uuid.uuid4().hex[:20]
        if cut_short or self.sim:
            trace["sim"] = {**self.sim, "cut_short": cut_short} if cut_short else self.sim
        if self._filmed:
            taken = [{**each, "step": self._filmed[each["step"]]} for each in self._film.frames()]
            trace["frames"] = [*trace.get("frames", ()), *taken]
        if trace.get("state_mode") is None:
            self._write_states(trace)
        self.recorder.store(trace)

    def _check_open(self) -> None:
        if self not in self.recorder.open:
            raise ValueError("This episode has ended; start the next with recorder.episode().")

    def _write_states(self, trace: dict[str, Any]) -> None:
        """As patches, unless a state holds a null or is no object, which no patch can say."""
        steps = [step for step in self.steps if step.get("state") is not None]
        if not any(isinstance(step["state"], dict) for step in steps):
            return
        before, first = as_object(trace.get("environment_state")), steps[0]["state"]
        gone = [key for key in before if key not in _SETTINGS and key not in as_object(first)]
        if gone:
            self.recorder.warn(
                f'"{gone[0]}" is in environment_state and not in the first state, so it has left '
                "the scene. A state is the whole scene: put what stays into each."
            )
        if any(not isinstance(step["state"], dict) or _has_null(step["state"]) for step in steps):
            trace["state_mode"] = "whole"
            return
        for step in steps:
            now = {**{key: before[key] for key in _SETTINGS if key in before}, **step["state"]}
            step["state"], before = merge_patch(before, now), now


def stopped_by(error: BaseException) -> str:
    """A value for `sim.cut_short`."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return ": ".join(filter(None, (type(error).__name__, str(error))))[:200]


def plain(value: Any) -> Any:
    """A copy in JSON's own types, since simulators change their arrays and scenes in place."""
    if type(value) in _SCALARS:
        return value
    if type(value) in (list, tuple):
        return [item if type(item) in _SCALARS else plain(item) for item in value]
    if getattr(getattr(value, "dtype", None), "char", None) in _NUMPY_NUMBERS:
        return value.tolist()
    if isinstance(value, (dict, Mapping)):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, (str, PurePath)):
        return value if isinstance(value, str) else str(value)
    if hasattr(value, "tolist") and not isinstance(value, numbers.Complex):
        return plain(value.tolist())
    if isinstance(value, (set, frozenset)):
        return sorted(map(plain, value), key=str)
    if isinstance(value, (list, tuple)):
        return plain(list(value))
    raise TypeError(f"holds a {type(value).__name__}")


def _copied(fields: Mapping[str, Any], place: str) -> dict[str, Any]:
    copy = {}
    try:
        for key, value in fields.items():
            copy[key] = plain(value)
    except TypeError as error:
        fix = "convert it to numbers, text, lists, dictionaries or arrays"
        raise TypeError(f'{place}: "{key}" {error}, which is not JSON; {fix}.') from None
    return copy


def _check_shapes(step: dict[str, Any], number: int) -> None:
    """The usual slips, which would otherwise show only when a night's file is imported."""
    position, contacts = step.get("position"), step.get("contacts")
    if position is not None and not _is_list_of(position, int, float, type(None)):
        raise ValueError(f'step {number}: "position" is {position!r:.80}; give one flat point.')
    if contacts is not None and not (
        _is_list_of(contacts, list) and all(len(p) == 2 and _is_list_of(p, str) for p in contacts)
    ):
        fix = 'give pairs of names, such as [("gripper", "vase")], or [] for none'
        raise ValueError(f'step {number}: "contacts" is {contacts!r:.80}; {fix}.')


def _is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, types) for item in value)


def as_object(scene: Any) -> dict[str, Any]:
    """A scene that is text or a list stands under a key, beside the states."""
    return scene if isinstance(scene, dict) else {"scene": scene} if scene else {}


def merge_patch(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The JSON merge patch (RFC 7386) from one scene to another that holds no new null."""
    patch: dict[str, Any] = {key: None for key in before if key not in after}
    for key, new in after.items():
        old = before.get(key)
        if old is new:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            if beneath := merge_patch(old, new):
                patch[key] = beneath
        elif old != new or repr(old) != repr(new):  # To Python, True equals 1.
            patch[key] = new
    return patch


def _has_null(node: Any) -> bool:
    """A patch replaces a list whole, so a null in a list is safe."""
    return node is None or (isinstance(node, dict) and any(map(_has_null, node.values())))


class Film:
    """When it outgrows its limits, it keeps every second step, and so stays evenly spaced."""

    def __init__(self, every: int) -> None:
        self.every = every
        self._urls: dict[tuple[int, str | None], str] = {}
        self._bytes = 0
        self._last: dict[str | None, int] = {}

    def is_due(self, step: int) -> bool:
        return step % self.every == 0

    def keep(self, step: int, camera: str | None, url: str) -> None:
        """An image that is not due stays only while it is its camera's last."""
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

    def frames(self) -> list[dict[str, Any]]:
        """A trace's `frames`."""
        return [
            {"image": url, "step": step, **({} if camera is None else {"camera": camera})}
            for (step, camera), url in sorted(self._urls.items(), key=lambda each: each[0][0])
        ]


def _data_url(image: Any) -> str:
    file = image if isinstance(image, bytes) else _png(image)
    kind = {b"\x89P": "png", b"\xff\xd8": "jpeg"}.get(file[:2])
    if kind is None:
        raise ValueError("A frame's bytes are no PNG or JPEG file; give one, or the array.")
    return f"data:image/{kind};base64,{base64.b64encode(file).decode()}"


def _png(pixels: Any) -> bytes:
    shape, dtype = tuple(getattr(pixels, "shape", ())), str(getattr(pixels, "dtype", None))
    if shape[2:] != (3,) or 0 in shape or dtype != "uint8":
        found = f"{dtype} of shape {shape}" if shape else f"a {type(pixels).__name__}"
        raise ValueError(f"A frame is {found}; give a uint8 array of height by width by 3.")
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", shape[1], shape[0], 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 3), b"IEND")
    )


def _line(trace: dict[str, Any]) -> bytes:
    return json.dumps(trace, separators=(",", ":")).encode() + b"\n"


def _append(path: Path, line: bytes) -> None:
    """A kill or a full disk can tear a write, so the line is a comment until it is all there.

    Its first two bytes are then replaced, which leaves room to end an earlier, torn line.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as end, path.open("r+b", buffering=0) as file:
        if not line:
            return
        end.write(b"# " + line[1:])
        end.flush()
        start = end.tell() - len(line) - 1
        file.seek(max(start - 1, 0))
        file.write(b"\n{" if start and file.read(1) != b"\n" else b"{ ")


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    """Hands back every answer as it is, so no redirect is followed with the key or the trace."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


class _Service:
    def __init__(
        self, url: str, key: str | None, fallback: Path, timeout: float, warn: Callable[[str], None]
    ) -> None:
        if not re.fullmatch(r"(?i)https?://[^\s@?#]+", url):
            fix = "give one such as http://127.0.0.1:8000, and any key as api_key="
            raise ValueError(f"Recorder: that is not a service's plain URL; {fix}.")
        self._url, self._fallback, self._timeout = url.rstrip("/"), fallback, timeout
        self._key = urllib.parse.quote((key or os.environ.get("GRADERS_API_KEY") or "").strip())
        self._opener, self._warn = urllib.request.build_opener(_AnyStatus), warn
        self._away_until = float("-inf")

    def send(self, trace: dict[str, Any]) -> None:
        line, fallback = _line(trace), self._fallback
        if time.monotonic() < self._away_until:
            _append(fallback, line)
            return
        # If the process is killed while it waits for the service, this file has the episode.
        sending = fallback.with_name(f"{fallback.stem}-{uuid.uuid4().hex[:12]}{fallback.suffix}")
        with contextlib.suppress(OSError):  # A read-only folder is no reason not to send it.
            _append(sending, line)
        problem: str | None = "Sending was interrupted."
        try:
            problem = self._post(line)
        finally:
            if problem:
                _append(fallback, line)
                self._say(
                    f"{problem} What the service does not take is kept in {fallback}; send it with "
                    f"`graders import {shlex.quote(str(fallback))} --url {self._url}`."
                )
            with contextlib.suppress(OSError):
                sending.unlink()

    def _post(self, line: bytes) -> str | None:
        """Returns why the service does not have the trace, or None if it does."""
        request = urllib.request.Request(f"{self._url}/v1/traces", line)
        request.add_header("Content-Type", "application/json")
        if self._key:
            request.add_header("Authorization", f"Bearer {self._key}")
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                status, body = response.status, response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._away_until = time.monotonic() + _AWAY_SECONDS
            return f"No service answers at {self._url} ({getattr(error, 'reason', error)})."
        with contextlib.suppress(ValueError, LookupError, TypeError):
            answer = json.loads(body)
            if status != 202:
                return f"{self._url} refused a trace: {answer['detail']}"
            if answer["accepted"] + answer["duplicates"] == 1:
                for warning in answer.get("warnings", ()):
                    self._say(str(warning))
                return None
        return f"{self._url} answered {status}, and gave no receipt; is it the service's own URL?"

    def _say(self, text: str) -> None:
        self._warn(text.replace(self._key, "[key]") if self._key else text)


def read_mujoco(sim: Any, bodies: Mapping[str, str] | Iterable[str]) -> dict[str, Any]:
    """A step's `t`, `state` and `contacts`, as MuJoCo has them now.

    `sim` is `(model, data)`, or has both, as robosuite's and mujoco-py's `env.sim` does. `bodies`
    maps your names to the model's, or lists the model's. Each gets a `position` and a `quaternion`
    (w first), and touches what any body beneath it touches. Other bodies go by the model's names.

    On robosuite, `contacts` also has those of every physics step since the last call.
    """
    model, data = sim if isinstance(sim, tuple) else (sim.model, sim.data)
    given = bodies.items() if isinstance(bodies, Mapping) else ((name, name) for name in bodies)
    ids = {name: _body_id(model, body) for name, body in given}
    positions = data.body_xpos if hasattr(data, "body_xpos") else data.xpos
    quaternions = data.body_xquat if hasattr(data, "body_xquat") else data.xquat
    state = {
        name: {"position": positions[body].tolist(), "quaternion": quaternions[body].tolist()}
        for name, body in ids.items()
    }
    owners, parents = model.geom_bodyid.data, model.body_parentid.data
    touching: set[tuple[int, int]] = set()
    for packed in {_packed_contacts(data), *_contacts_between(sim)}:
        own = [-1 if geom < 0 else owners[geom] for geom in memoryview(packed).cast("i")]
        touching.update(zip(own, own[len(own) // 2 :]))

    def names_of(body: int) -> set[str]:
        if body < 0:
            return {"flex"}
        line = [body]
        while parents[line[-1]]:
            line.append(parents[line[-1]])
        return {name for name, its in ids.items() if its in line} or {_body_name(model, body)}

    pairs = set()
    for one, other in touching:
        ones, others = names_of(one), names_of(other)
        shared = ones & others
        pairs |= {(min(a, b), max(a, b)) for a in ones for b in others if not {a, b} <= shared}
    return {"t": round(data.time, 9), "state": state, "contacts": sorted(pairs)}


def _packed_contacts(data: Any) -> Any:
    """Each contact's first geom and then each one's second, as bytes, which are quick to take."""
    listed = data.contact
    try:
        return listed.geom.tobytes("F")
    except AttributeError:
        if hasattr(listed, "geom1"):  # MuJoCo 2.
            return listed.geom1.tobytes() + listed.geom2.tobytes()
    listed = listed[: data.ncon]  # mujoco-py keeps old contacts past these.
    geoms = [each.geom1 for each in listed] + [each.geom2 for each in listed]
    return struct.pack(f"{len(geoms)}i", *geoms)


class _ContactWatch:
    """Wraps robosuite's physics step, since a knock can begin and end within one action."""

    def __init__(self, sim: Any) -> None:
        self._data = getattr(sim.data, "_data", sim.data)  # Through the wrapper it is slower.
        self._seen: set[bytes] = set()
        self._last_read: tuple[float, set[bytes]] = 0, set()
        for name, wrapper in (("step", self._step), ("step2", self._step), ("reset", self._reset)):
            if hasattr(sim, name):
                setattr(sim, name, functools.partial(wrapper, getattr(sim, name)))

    def _step(self, step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        returned = step(*arguments, **options)
        self._seen.add(_packed_contacts(self._data))
        return returned

    def _reset(self, reset: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._seen, self._last_read = set(), (0, set())
        return reset(*arguments, **options)

    def read(self) -> set[bytes]:
        """Since the last reading that was at another time."""
        if self._seen or self._last_read[0] != self._data.time:
            self._last_read, self._seen = (self._data.time, self._seen), set()
        return self._last_read[1]


def _contacts_between(sim: Any) -> set[bytes]:
    """mujoco-py's `sim` takes no attributes, and an environment's `step` is a whole action."""
    if not (hasattr(sim, "forward") and hasattr(sim, "__dict__")):
        return set()
    if not hasattr(sim, "_flipgrade_watch"):
        sim._flipgrade_watch = _ContactWatch(sim)
    watch: _ContactWatch = sim._flipgrade_watch
    return watch.read()


def _body_id(model: Any, name: str) -> int:
    wrapped = hasattr(model, "body_name2id")
    try:
        return int(model.body_name2id(name) if wrapped else model.body(name).id)
    except (KeyError, ValueError):
        known = [_body_name(model, body) for body in range(model.nbody)]
        nearest = ", ".join(difflib.get_close_matches(name, known, 3, 0))
        raise ValueError(f'The model has no body "{name}"; the nearest are {nearest}.') from None


def _body_name(model: Any, body: int) -> str:
    wrapped = hasattr(model, "body_id2name")
    return (model.body_id2name(body) if wrapped else model.body(body).name) or f"body {body}"
