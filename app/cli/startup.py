"""What a command checks before it starts anything, so that a mistake ends it with one message."""

import logging
from typing import TYPE_CHECKING

from app.second_look import SecondLook
from app.settings import Settings
from graders.errors import ModelSetupError, ModelUnavailableError
from graders.model.names import is_openai
from graders.registry import registry

if TYPE_CHECKING:
    from app.db.database import Database

_PATIENCE_SECONDS = 10.0
_log = logging.getLogger(__name__)


def check_graders() -> None:
    """Raises for a faulty rubric, plug-in or hazard table."""
    from graders.evaluation.calibration import logic_version

    registry()
    logic_version()


def check_server(settings: Settings, name: str | None) -> None:
    """Raises for a wrong URL, key or name. A server that is down or busy will be waited for."""
    if not (name and is_openai(name)):
        return
    brief = settings.model_copy(update={"model_timeout": _PATIENCE_SECONDS})
    try:
        with brief.connect(name) as model:
            model.probe()
    except ModelSetupError:
        raise
    except ModelUnavailableError as error:
        _log.warning("%s Gradings will wait for it.", error)


def chosen_name(database: "Database") -> str | None:
    """The model that the service grades with when none is named."""
    from app.services.grading.models import chosen_model

    with database.begin() as session:
        model = chosen_model(session)
    return model.name if model else None


def chosen_look(database: "Database") -> SecondLook:
    from app.services.grading.setups import stored_options

    with database.begin() as session:
        return stored_options(session).look
