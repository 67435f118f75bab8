"""A worker's connections to its models, and which of them it may grade with."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from filelock import FileLock

from app.db.database import Database
from app.db.tables import GradingOptions, Model
from app.services.grading import models, setups
from app.services.grading.answers import Fingerprints
from app.services.grading.reruns import cancel_reruns_of
from app.services.grading.setups import Setup
from app.settings import Settings
from graders.errors import GradersError, ModelNotFoundError, ModelUnavailableError
from graders.evaluation.calibration import calibrate
from graders.model.cache import AnswerCache, FileCache
from graders.model.chat import ChatModel
from graders.model.names import DEFAULT_MODEL, STARTER_MODEL, is_openai, same_model
from graders.model.ollama import installed_digest, is_complete
from graders.shipped import Calibration
from graders.traces.document import digest as hash_of

_DEFAULT_MODEL_MEMORY = 15 * 1024**3
_RETRY_DOWNLOAD_SECONDS = 15
_RESTORED_SECONDS = 15
"""How often weights that were refused are checked for being the old ones again."""
_log = logging.getLogger(__name__)


class Backends(ExitStack):
    def __init__(
        self,
        settings: Settings,
        ollama_url: Callable[[], str],
        progress: Callable[[str, int, int], None],
        fingerprints: AnswerCache,
    ) -> None:
        """`ollama_url` may start an Ollama, and so is called only for a model that needs one."""
        super().__init__()
        self._settings, self._ollama_url, self._progress = settings, ollama_url, progress
        self._fingerprints = fingerprints
        self._open: dict[str, ChatModel] = {}
        self._not_found: dict[str, tuple[float, ModelNotFoundError]] = {}

    def current(self, name: str, *, recheck: bool = False) -> ChatModel:
        """The same object for as long as the weights and the server's version stay the same."""
        if not is_openai(name):
            self._install(name)
        model = self._open.get(name)
        if model is None or model.served != (model.recheck() if recheck else model.look()):
            # The one before stays open, since calls to it may be in flight.
            url = None if is_openai(name) else self._ollama_url()
            opened = self._settings.connect(name, url, self._fingerprints)
            model = self._open[name] = self.enter_context(opened)
        return model

    def default(self) -> str:
        """The name of the model for a user who names none."""
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        installed = installed_digest(self._ollama_url(), DEFAULT_MODEL)
        if not installed and memory < _DEFAULT_MODEL_MEMORY:
            why = f"This machine has too little memory for {DEFAULT_MODEL}."
        else:
            try:
                self._install(DEFAULT_MODEL)
                return DEFAULT_MODEL
            except ModelNotFoundError:
                why = f"{DEFAULT_MODEL} could not be pulled."
        _log.warning("%s Using the smaller %s; --model chooses another.", why, STARTER_MODEL)
        return STARTER_MODEL

    def turn(self, url: str, name: str) -> FileLock:
        """Keeps the workers of one machine from all doing the same slow work."""
        self._settings.cache_dir.mkdir(parents=True, exist_ok=True)
        return FileLock(self._settings.cache_dir / f"{hash_of(url, name).hex()}.lock")

    def _install(self, name: str) -> None:
        if is_complete(url := self._ollama_url(), name):
            return
        if name in self._not_found and time.monotonic() < self._not_found[name][0]:
            raise self._not_found[name][1]
        from graders.model.provision import ensure_model  # Slow to import, and seldom needed.

        try:
            with self.turn(url, name):
                ensure_model(url, name, self._progress)
        except ModelNotFoundError as error:
            self._not_found[name] = (time.monotonic() + _RETRY_DOWNLOAD_SECONDS, error)
            raise


@dataclass(frozen=True)
class Prepared:
    model: ChatModel
    second: ChatModel | None
    setup: Setup

    @property
    def models(self) -> list[ChatModel]:
        return [self.model, self.second] if self.second else [self.model]


class Preparation:
    """`settings.model` pins the worker to one model; without it, it follows the database."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        ollama_url: Callable[[], str],
        tell: Callable[[str], None],
    ) -> None:
        self._database, self._settings, self._tell = database, settings, tell
        self._backends = Backends(settings, ollama_url, self._progress, Fingerprints(database))
        self._recorded: dict[str, Prepared] = {}
        self._second: ChatModel | None = None
        self._doubted: set[str] = set()
        self._last_told = ("", -1)

    def close(self) -> None:
        self._backends.close()

    def doubt(self, name: str) -> None:
        """The model has failed though it is listed. It must answer before it is usable again."""
        self._doubted.add(name)

    def usable(self) -> tuple[dict[str | None, Prepared], str | None]:
        """The models that can grade now, keyed as jobs name them, and why another cannot."""
        usable: dict[str | None, Prepared] = {}
        obstacle = None
        try:
            wanted = self._wanted()
            with self._database.begin() as session:
                options = setups.stored_options(session)
            second = self._prepare_second(options)
        except ModelUnavailableError as error:
            return {}, str(error)
        for key, row in wanted.items():
            try:
                usable[key] = self._prepare(row, options, second)
            except GradersError as error:
                obstacle = obstacle or str(error)
                # A model that has been in use may only be away while its server restarts.
                hopeless = isinstance(error, ModelNotFoundError) and key not in self._recorded
                if key is not None and hopeless:
                    with self._database.begin() as session:
                        cancel_reruns_of(session, key, str(error))
        return usable, obstacle

    def _wanted(self) -> dict[str | None, Model]:
        with self._database.begin() as session:
            wanted = models.wanted_models(session)
        if None in wanted:
            return wanted
        name = self._settings.model or self._backends.default()
        # A model that cannot be had must not become the database's choice.
        self._backends.current(name).look()
        with self._database.begin() as session:
            models.choose(session, name, replace=False)
            return models.wanted_models(session)

    def _prepare_second(self, options: GradingOptions) -> ChatModel | None:
        if not (name := options.second_model):
            return None
        try:
            model = self._answering(name, just_named=not options.second_digest)
            known = model is self._second and options.second_digest == model.digest
        except GradersError as error:
            raise ModelUnavailableError(
                f"Gradings wait for the second model. {error} To grade without it, use "
                "`graders serve --second-model none`."
            ) from error
        if not known:
            with self._database.begin() as session:
                accepted = setups.record_second(session, name, model.digest, model.identity)
            if not accepted:
                model.recheck(time.monotonic() - _RESTORED_SECONDS)
                raise ModelUnavailableError(
                    f"The second model {name} points at other weights (digest {model.digest[:12]}) "
                    "than it has graded with, so this worker takes no job; restore them, or accept "
                    f"the new ones with `graders serve --second-model {name}`."
                )
            self._second = model
        return model

    def _answering(self, name: str, *, just_named: bool) -> ChatModel:
        model = self._backends.current(name, recheck=just_named)
        if name in self._doubted:
            model.probe()
            self._doubted.discard(name)
        return model

    def _prepare(self, row: Model, options: GradingOptions, second: ChatModel | None) -> Prepared:
        pinned = self._settings.model
        if pinned and not same_model(pinned, row.name):
            raise ModelUnavailableError(
                f"This worker was started for {pinned}, but the jobs are for {row.name}, so it "
                "takes none; drop its --model, or switch the service with `graders serve --model`."
            )
        model = self._answering(row.name, just_named=row.follow_tag)
        calibration, other = self._calibration(row, model), second.identity if second else None
        setup = Setup(row.name, model.digest, model.identity, calibration, options.look, other)
        prepared = Prepared(model, second, setup)
        if self._recorded.get(row.name) != prepared or row.identity is None:
            with self._database.begin() as session:
                models.record_versions(session, setup)
            self._recorded[row.name] = prepared
        return prepared

    def _calibration(self, row: Model, model: ChatModel) -> Calibration:
        digest = model.digest
        calibration = models.calibration_of(row, digest)
        if row.follow_tag or (calibration is None and row.digest == digest):
            if row.digest not in (None, digest):
                _log.warning("%s has new weights, which make a new grader version.", row.name)
            found = calibration or self._entrance_check(model)
            with self._database.begin() as session:
                row = models.record_calibration(session, row.name, digest, found, model.identity)
            calibration = models.calibration_of(row, digest)
        if calibration is None:
            model.recheck(time.monotonic() - _RESTORED_SECONDS)
            raise ModelUnavailableError(
                f"{row.name} now points at other weights (digest {digest[:12]}) than it has "
                f"graded with ({(row.digest or '')[:12]}), so this worker takes no job; restore "
                f"them, or accept the new ones with `graders serve --model {row.name}`."
            )
        return calibration

    def _entrance_check(self, model: ChatModel) -> Calibration:
        answers = self._settings.cache_dir / "entrance" / hash_of(model.digest).hex()
        with self._backends.turn(model.url, model.model):
            calibration = calibrate(model.using(FileCache(answers)), self._progress)
        if model.recheck() != model.served:
            answers.unlink()
            raise ModelUnavailableError(f"{model.model} changed during its entrance check.")
        return calibration

    def _progress(self, what: str, done: int, total: int) -> None:
        tenths = 10 * done // total if total else 0
        if (what, tenths) != self._last_told:
            self._last_told = (what, tenths)
            self._tell(f"{what}: {10 * tenths}%" if total else what)
