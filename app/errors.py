"""The service's own errors. Each message is one line that says what to do."""

from graders.errors import GradersError


class NotFoundError(GradersError):
    """There is no such run, trace or rerun."""


class SetupError(GradersError):
    """The service cannot start as it is set up."""
