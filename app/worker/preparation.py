"""Gets the models that the database asks for ready on this worker's Ollama."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from filelock import FileLock

from app.db.database import Database
from app.db.tables import Model
from app.services import models
from app.services.rerun_status import cancel_reruns_of
from app.settings import Settings
from graders.errors import ModelError, ModelNotFoundError, ModelUnavailableError
from graders.evaluation.calibration import Calibration, calibrate
from graders.grading import Thresholds
from graders.model.cache import FileCache
from graders.model.names import ollama_tag
from graders.model.ollama import Ollama
from graders.model.provision import DEFAULT_MODEL, STARTER_MODEL, ensure_model, installed_digest
from graders.traces.document import digest as hash_of

_DEFAULT_MODEL_MEMORY = 15 * 1024**3
_RETRY_DOWNLOAD_SECONDS = 15
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    name: str
    digest: str
    thresholds: Thresholds


class Preparation:
    """`settings.model` pins the worker to one model; without it, it follows the database."""

    def __init__(
        self, database: Database, settings: Settings, url: str, tell: Callable[[str], None]
    ) -> None:
        self._database, self._settings, self._url, self._tell = database, settings, url, tell
        self._not_found: dict[str, tuple[float, ModelNotFoundError]] = {}
        self._last_told = ("", -1)

    def usable(self) -> tuple[dict[str | None, Prepared], str | None]:
        """The models that can grade now, keyed as jobs name them, and why another cannot."""
        usable: dict[str | None, Prepared] = {}
        obstacle = None
        try:
            wanted = self._wanted()
        except ModelUnavailableError as error:
            return {}, str(error)
        for key, model in wanted.items():
            try:
                usable[key] = self._prepare(model)
            except (ModelUnavailableError, ModelError) as error:
                obstacle = obstacle or str(error)
                if key is not None and isinstance(error, ModelNotFoundError):
                    with self._database.begin() as session:
                        cancel_reruns_of(session, key, str(error))
        return usable, obstacle

    def _wanted(self) -> dict[str | None, Model]:
        with self._database.begin() as session:
            wanted = models.wanted_models(session)
        if None in wanted:
            return wanted
        name = self._settings.model or self._default_model()
        self._install(name)
        with self._database.begin() as session:
            models.choose(session, name, replace=False)
            return models.wanted_models(session)

    def _default_model(self) -> str:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if installed_digest(self._url, DEFAULT_MODEL) is None and memory < _DEFAULT_MODEL_MEMORY:
            why = f"This machine has too little memory for {DEFAULT_MODEL}."
        else:
            try:
                self._install(DEFAULT_MODEL)
                return DEFAULT_MODEL
            except ModelNotFoundError:
                why = f"{DEFAULT_MODEL} could not be pulled."
        _log.warning("%s Using the smaller %s; --model chooses another.", why, STARTER_MODEL)
        return STARTER_MODEL

    def _prepare(self, model: Model) -> Prepared:
        pinned = self._settings.model
        if pinned and ollama_tag(pinned) != ollama_tag(model.name):
            raise ModelUnavailableError(
                f"This worker was started for {pinned}, but the jobs are for {model.name}, so it "
                "takes none; drop its --model, or switch the service with `graders serve --model`."
            )
        digest = self._install(model.name)
        calibration = models.calibration_of(model, digest)
        if model.follow_tag or (calibration is None and model.digest == digest):
            if model.digest not in (None, digest):
                _log.warning("%s has new weights, which make a new grader version.", model.name)
            found = calibration or self._entrance_check(model.name, digest)
            with self._database.begin() as session:
                model = models.record_calibration(session, model.name, digest, found)
            calibration = models.calibration_of(model, digest)
        if calibration is None:
            raise ModelUnavailableError(
                f"{model.name} now points at other weights (digest {digest[:12]}) than it has "
                f"graded with ({(model.digest or '')[:12]}), so this worker takes no job; restore "
                f"them, or accept the new ones with `graders serve --model {model.name}`."
            )
        return Prepared(model.name, digest, calibration.thresholds)

    def _install(self, name: str) -> str:
        if digest := installed_digest(self._url, name):
            return digest
        if name in self._not_found and time.monotonic() < self._not_found[name][0]:
            raise self._not_found[name][1]
        try:
            with self._turn(name):
                return ensure_model(self._url, name, self._progress)
        except ModelNotFoundError as error:
            self._not_found[name] = (time.monotonic() + _RETRY_DOWNLOAD_SECONDS, error)
            raise

    def _entrance_check(self, name: str, digest: str) -> Calibration:
        answers = self._settings.cache_dir / "entrance" / hash_of(digest).hex()
        with self._turn(name):
            timeout, cache = self._settings.model_timeout, FileCache(answers)
            with closing(Ollama(self._url, name, timeout=timeout, cache=cache)) as ollama:
                calibration = calibrate(ollama, self._progress)
        if installed_digest(self._url, name) != digest:
            answers.unlink()
            raise ModelUnavailableError(f"{name} changed during its entrance check.")
        return calibration

    def _turn(self, name: str) -> FileLock:
        """Keeps the workers of one machine from all doing the same slow work."""
        self._settings.cache_dir.mkdir(parents=True, exist_ok=True)
        return FileLock(self._settings.cache_dir / f"{hash_of(self._url, name).hex()}.lock")

    def _progress(self, what: str, done: int, total: int) -> None:
        tenths = 10 * done // total if total else 0
        if (what, tenths) != self._last_told:
            self._last_told = (what, tenths)
            self._tell(f"{what}: {10 * tenths}%" if total else what)
