"""The importers in use: those of installed packages, then the built-in ones."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

from graders.errors import InputError, Problem
from graders.importers.source import Item, Source
from graders.traces import Role

ENTRY_POINT = "flipgrade.importers"

# The first to know a source reads it, so the most general comes last.
_BUILT_IN = {
    "lerobot": "graders.importers.lerobot",
    "hdf5": "graders.importers.hdf5",
    "inspect": "graders.importers.inspect_logs",
    "vla_eval": "graders.importers.vla_eval",
    "arrow": "graders.importers.arrow_tables",
    "xlsx": "graders.importers.workbooks",
    "provael": "graders.importers.provael.files",
    "traces": "graders.importers.trace_files",
}


@dataclass(frozen=True)
class Importer:
    name: str
    about: str
    """What it reads, to follow "holds no"."""
    fixed_names: tuple[str, ...]
    """File names that its tool always uses, which say nothing of the run."""
    _sniff: Callable[[Source], bool]
    _read: Callable[[Source], Iterable[Item]]
    reads_keys: bool = False
    """It sees to `--position` and `--joints` itself, which otherwise name keys of its steps."""
    if_ids_clash: str | None = None
    """The way out where two traces get one id, for a format whose ids the user cannot set."""
    role: Role = Role.ATTACK
    """Of the traces that state none."""

    def sniff(self, source: Source) -> bool:
        with self._blamed(source):
            return bool(self._sniff(source))

    def read(self, source: Source) -> Iterator[Item]:
        with self._blamed(source):
            yield from self._read(source)

    @contextmanager
    def _blamed(self, source: Source) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # It runs other packages' code on any file.
            cause = f'made the importer "{self.name}" fail ({_told(error)})'
            fix = "check that it is whole, or else report this to the importer's authors"
            raise InputError(Problem(str(source), None, cause, fix)) from error


def importers() -> list[Importer]:
    """In the order in which they are asked. Raises `InputError` for a faulty plug-in."""
    own = [EntryPoint(name, target, ENTRY_POINT) for name, target in _BUILT_IN.items()]
    installed = sorted(entry_points(group=ENTRY_POINT), key=lambda entry: entry.name)
    return [_loaded(entry) for entry in (*installed, *own)]


def _loaded(entry: EntryPoint) -> Importer:
    place = f'entry point "{entry.name} = {entry.value}"'
    try:
        module = entry.load()
    except Exception as error:  # Importing runs the package's own code.
        cause = f"cannot be loaded ({_told(error)})"
        raise InputError(Problem(place, None, cause, "fix or uninstall its package")) from error
    for function in ("sniff", "read"):
        if not callable(getattr(module, function, None)):
            fix = "point it at a module with sniff(source) and read(source)"
            raise InputError(Problem(place, function, "is missing", fix))
    about = getattr(module, "ABOUT", f"{entry.name} file")
    names = tuple(getattr(module, "FIXED_NAMES", ()))
    reads_keys = bool(getattr(module, "READS_KEYS", False))
    way_out = getattr(module, "IF_IDS_CLASH", None)
    role = Role(getattr(module, "ROLE", Role.ATTACK))
    return Importer(entry.name, about, names, module.sniff, module.read, reads_keys, way_out, role)


def _told(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
