"""The options that commands share."""

import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from app.cli.main import cli
from graders.errors import InputError

DATABASE = "--data-dir --database-url"
SERVICE = f"--url --api-key {DATABASE}"
SERVER = "--ollama-url --openai-url --concurrency"
MODEL = f"--model --context-tokens {SERVER}"
HOSTING = f"--host --port --second-model --fast {DATABASE} {MODEL}"
TAKES = {
    "serve": f"--workers {HOSTING}",
    "demo": HOSTING,
    "eval": f"--second-model --fast {MODEL}",
    "gate": f"{SERVICE} {SERVER}",
    "import": f"--model {SERVICE} {SERVER}",
    **dict.fromkeys(["worker", "prepare"], f"{DATABASE} {MODEL}"),
    **dict.fromkeys(["rerun", "doctor"], f"{SERVICE} {MODEL}"),
    **dict.fromkeys(["migrate", "keys create", "keys list", "keys revoke"], DATABASE),
    **dict.fromkeys(["runs", "report", "compare", "export", "delete", "record", "teach"], SERVICE),
    **dict.fromkeys(["labels import", "labels export"], SERVICE),
}


@pytest.mark.parametrize("name", TAKES)
def test_a_command_takes_its_shared_options_and_their_variables(name):
    command = get_command(cli)
    for word in name.split():
        command = command.commands[word]
    variables = {flag: each.envvar for each in command.params for flag in each.opts}
    for flag in TAKES[name].split():
        assert variables[flag] == "GRADERS_" + flag[2:].replace("-", "_").upper()


def test_an_option_outranks_its_variable_and_a_bad_one_is_named_before_anything_starts():
    ran = CliRunner().invoke(cli, ["serve", "--port", "70000"], env={"GRADERS_PORT": "0"})
    assert isinstance(ran.exception, InputError)
    assert "GRADERS_PORT" in str(ran.exception)


def test_the_help_loads_neither_the_database_nor_the_web_server():
    program = "import sys, app.cli.main; print({'sqlalchemy', 'fastapi'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
