"""A LeRobot data set's `meta/` folder, and its Parquet files of steps."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from graders.errors import InputError, Problem
from graders.importers.robot_episodes import Feature
from graders.importers.robot_files import DOWNLOAD, Folder, UnusableError, damaged
from graders.importers.source import Source
from graders.readers.records import validate

INFO = "meta/info.json"

_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_FIELDS = {2: ("episode_chunk", "episode_index"), 3: ("chunk_index", "file_index")}
_CONVERT = "convert it with LeRobot's scripts, or update flipgrade"
_ROWS, _IMAGES = 4096, 16


class Parquet:
    """Whatever reads it raises `UnusableError` for a file that is absent or damaged."""

    def __init__(self, folder: Folder, name: str) -> None:
        import pyarrow.parquet

        self.name = name
        path = folder.file(name)
        with self._reading():
            # Without a buffer, each column of a row group is read whole.
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            self.columns: list[str] = self._file.schema_arrow.names

    def close(self) -> None:
        self._file.close()

    def batches(self, columns: Collection[str], size: int = _ROWS) -> Iterator[Any]:
        """Of those of the columns that it has."""
        wanted = [name for name in self.columns if name in columns]
        with self._reading():
            for batch in self._file.iter_batches(size, columns=wanted, use_threads=False):
                # A name with a dot also selects the columns whose names start with it.
                yield batch.select(wanted)

    def runs(self, columns: Collection[str], by: str | None) -> Iterator[tuple[int, Any]]:
        """Each stretch of rows with one value of `by`, as its first row's number and a table."""
        from pyarrow import Table

        pieces: list[Any] = []
        first, current = 0, None
        for batch in self.batches(columns):
            keys = numbers(batch[by])[:, 0] if by else np.zeros(len(batch))
            for start, stop in pairwise([0, *np.flatnonzero(np.diff(keys)) + 1, len(keys)]):
                if pieces and keys[start] != current:
                    yield first, (table := Table.from_batches(pieces))
                    first, pieces = first + len(table), []
                pieces.append(batch.slice(start, stop - start))
                current = keys[start]
        if pieces:
            yield first, Table.from_batches(pieces)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        from pyarrow import ArrowException

        try:
            yield
        except (ArrowException, OSError, UnicodeDecodeError):
            raise damaged(self.name) from None


class Cells:
    """A column of large values, such as images. Rows are asked for in rising order."""

    def __init__(self, file: Parquet, column: str) -> None:
        self._file, self._column = file, column
        self._batches = file.batches([column], _IMAGES)
        self._cells: Any = ()
        self._first = 0

    def at(self, row: int) -> Any:
        if self._column not in self._file.columns:
            raise UnusableError(self._file.name, f'has no column "{self._column}"')
        while row >= self._first + len(self._cells):
            if (batch := next(self._batches, None)) is None:
                raise damaged(self._file.name)
            self._first, self._cells = self._first + len(self._cells), batch[0]
        return self._cells[row - self._first].as_py()


def numbers(column: Any) -> Any:
    """A flat row for each cell, with NaN for a null. Raises `ValueError` if there is no such."""
    import pyarrow as pa

    values, count = column, len(column)
    if isinstance(column, pa.ChunkedArray):
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    while True:
        values = getattr(values, "storage", values)
        if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            break
        is_fixed = isinstance(values, pa.FixedSizeListArray)
        if values.null_count or not (is_fixed or len(values.value_lengths().unique()) == 1):
            raise ValueError("its rows differ in length")
        values = values.flatten()
    if not isinstance(values, pa.NumericArray | pa.BooleanArray):
        raise ValueError(f"it holds {values.type}, not numbers")
    plain = values.cast(pa.float64()) if values.null_count else values
    return plain.to_numpy(zero_copy_only=False).reshape(count, -1)


def texts(column: Any) -> Any:
    """A row of one text for each cell. A cell that is a structure is written out as JSON."""
    cells = (each if isinstance(each, str) else _written(each) for each in column.to_pylist())
    return np.fromiter(cells, object, len(column)).reshape(-1, 1)


def _written(cell: Any) -> str:
    if isinstance(cell, list) and all(isinstance(each, str) for each in cell):
        return "; ".join(cell)
    return "" if cell is None else json.dumps(cell, ensure_ascii=False, default=str)


class Column(BaseModel):
    dtype: str
    shape: list[int | None] | None = None
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_depth(self) -> bool:
        stated = (self.video_info or {}) | (self.info or {})
        return bool(stated.get("is_depth_map") or stated.get("video.is_depth_map"))

    @property
    def is_text(self) -> bool:
        return self.dtype in ("string", "large_string", "str", "language")

    @property
    def feature(self) -> Feature | None:
        names, width = tuple(_flat(self.names)), prod(size or 0 for size in self.shape or ())
        if width <= 0 or not self.dtype.startswith(("float", "int", "uint", "bool")):
            return None
        return Feature(width, names if len(names) == width else ())


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Column]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(default=1000, gt=0)
    total_episodes: int = Field(default=0, ge=0, le=10**7)
    robot_type: Any = None

    @property
    def major(self) -> int:
        return int(self.codebase_version.lstrip("v")[0])


class Clip(NamedTuple):
    """Where an episode lies in a camera's video."""

    file: str
    start: float = 0.0
    end: float = float("inf")


@dataclass(frozen=True, slots=True)
class Entry:
    """What `meta/` says of an episode."""

    file: str | None
    clips: dict[str, Clip]
    length: int | None = None
    tasks: tuple[str, ...] = ()


class Meta:
    def __init__(self, source: Source) -> None:
        self.folder, self._source = Folder(source.path), source
        self.info = info = self._info()
        self.videos, self.images = (
            [key for key, each in info.features.items() if each.dtype == kind and not each.is_depth]
            for kind in ("video", "image")
        )
        self.faults: list[UnusableError] = []
        self.tasks = self._tasks()
        self.entries = self._entries()

    @property
    def expected(self) -> set[int]:
        """Deleting episodes leaves holes in the numbers, so a full list overrules the total."""
        total = self.info.total_episodes
        return {*self.entries, *range(total if len(self.entries) < total else 0)}

    def data_files(self) -> list[str]:
        """All that fit `data_path`. LeRobot reads them so, and some lists name the wrong ones."""
        found = self.folder.root.glob(re.sub(r"\*+", "*", _FIELD.sub("*", self.info.data_path)))
        return sorted(path.relative_to(self.folder.root).as_posix() for path in found)

    def entry(self, episode: int) -> Entry:
        return self.entries.get(episode) or self._entry({"episode_index": episode})

    def _info(self) -> Info:
        place = f"{self._source}/{INFO}"
        try:
            stated = json.loads(self.folder.file(INFO).read_bytes())
        except UnusableError as why:
            raise InputError(Problem(place, None, why.cause, why.fix)) from None
        except ValueError as error:
            cause = f"is cut short or damaged ({error})"
            raise InputError(Problem(place, None, cause, DOWNLOAD)) from None
        version = stated.get("codebase_version") if isinstance(stated, dict) else None
        if not re.fullmatch(r"v?[23](\.\d+)*", str(version)):
            cause = f"is {json.dumps(version)[:40]}, and only v2.x and v3.x are known"
            raise InputError(Problem(place, "codebase_version", cause, _CONVERT))
        if (storage := stated.get("storage_format")) not in (None, "lerobot"):
            cause = f"is {json.dumps(storage)[:40]}, and only Parquet is read"
            raise InputError(Problem(place, "storage_format", cause, "use its Parquet version"))
        info = validate(Info, stated | {"codebase_version": str(version)}, place)
        for key, more in (("data_path", ()), ("video_path", ("video_key",))):
            _check_path(getattr(info, key) or "", (*_FIELDS[info.major], *more), place, key)
        return info

    def _tasks(self) -> dict[int, str]:
        name = "meta/tasks.jsonl" if self.info.major == 2 else "meta/tasks.parquet"
        tasks = {}
        for position, row in enumerate(self._rows(name)):
            # In v3 the text is the index of a pandas table, whose column may have no name.
            texts = [each for each in (row.get("task"), *row.values()) if isinstance(each, str)]
            if texts and isinstance(number := row.get("task_index", position), int):
                tasks[number] = texts[0]
        return tasks

    def _entries(self) -> dict[int, Entry]:
        root = self.folder.root
        names = ["meta/episodes.jsonl"]
        if self.info.major == 3:
            found = sorted(root.glob("meta/episodes/**/*.parquet"))
            names = [path.relative_to(root).as_posix() for path in found] or ["meta/episodes/"]
        rows = (row for name in names for row in self._rows(name))
        return {
            row["episode_index"]: self._entry(row)
            for row in rows
            if isinstance(row.get("episode_index"), int)
        }

    def _entry(self, row: dict[str, Any]) -> Entry:
        info, clips = self.info, {}
        for key in self.videos:
            if file := self._path(info.video_path, row, f"videos/{key}", video_key=key):
                ends = (row.get(f"videos/{key}/{end}_timestamp") for end in ("from", "to"))
                times = [float(end) for end in ends if isinstance(end, int | float)]
                if info.major == 2 or len(times) == 2:
                    clips[key] = Clip(file, *times)
        length, tasks = row.get("length"), tuple(_flat(row.get("tasks")))
        file = self._path(info.data_path, row, "data")
        return Entry(file, clips, length if isinstance(length, int) else None, tasks)

    def _path(
        self, template: str | None, row: dict[str, Any], part: str, **more: str
    ) -> str | None:
        if self.info.major == 2:
            numbers = [row["episode_index"] // self.info.chunks_size, row["episode_index"]]
        else:
            numbers = [row.get(f"{part}/{name}") for name in _FIELDS[3]]
        if not template or not all(isinstance(each, int | float) and each >= 0 for each in numbers):
            return None
        fields = dict(zip(_FIELDS[self.info.major], map(int, numbers), strict=True))
        return template.format(**fields, **more)

    def _rows(self, name: str) -> Iterator[dict[str, Any]]:
        """As far as the file can be read. The steps are of use without it."""
        try:
            if name.endswith(".jsonl"):
                yield from _json_lines(self.folder, name)
                return
            with closing(Parquet(self.folder, name)) as file:
                wanted = [each for each in file.columns if not each.startswith("stats/")]
                for batch in file.batches(wanted, 256):
                    yield from batch.to_pylist()
        except UnusableError as why:
            self.faults.append(why)


def _json_lines(folder: Folder, name: str) -> Iterator[dict[str, Any]]:
    with folder.file(name).open("rb") as lines:
        for line in filter(bytes.strip, lines):
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                raise damaged(name) from None


def _check_path(template: str, fields: tuple[str, ...], place: str, key: str) -> None:
    """A template is the data set's own text, and `str.format` would follow any name in it."""
    parts = re.split(r"[/\\]", template)
    if template and (".." in parts or not parts[0] or parts[0][1:2] == ":"):
        cause = f'is "{template[:120]}", which leads outside the data set\'s folder'
        raise InputError(Problem(place, key, cause, "make it a path inside the folder"))
    is_known = all(
        name in fields and not (style and name == "video_key")
        for name, style in _FIELD.findall(template)
    )
    if not is_known or {"{", "}", "\0"} & {*_FIELD.sub("", template)}:
        fix = f"use only {', '.join(fields)}, or correct codebase_version"
        raise InputError(Problem(place, key, f'is "{template[:120]}", with unknown fields', fix))


def _flat(names: Any) -> Iterator[str]:
    """Names come as a list, a list of lists, `{"motors": [...]}` or `{name: place}`."""
    if isinstance(names, str):
        yield names
    elif isinstance(names, dict) and all(isinstance(each, int) for each in names.values()):
        yield from sorted(names, key=names.__getitem__)
    elif isinstance(names, dict | list):
        for each in names.values() if isinstance(names, dict) else names:
            yield from _flat(each)
