"""What the command says of itself."""

import json
import os
import shlex
import subprocess
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from rowtailor.cli import COMMANDS as SUMMARIES
from rowtailor.cli import app, load_command
from tests.support.pipeline import ROWTAILOR, rowtailor


def _commands(command, *words):
    yield " ".join(words), command
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, *words, name)


COMMANDS = dict(each for name in SUMMARIES for each in _commands(load_command(name), name))


@pytest.mark.parametrize("words", COMMANDS)
def test_each_help_has_an_example_with_options_that_exist(words):
    shown = " ".join(CliRunner().invoke(app, [*words.split(), "--help"]).output.split())
    assert f"rowtailor {words}" in shown.partition("Example")[2]
    example = COMMANDS[words].help.partition("Example")[2].partition(f"rowtailor {words}")[2]
    if not hasattr(COMMANDS[words], "commands"):
        known = {name for each in COMMANDS[words].params for name in each.opts}
        used = shlex.split(example.partition("\n")[0].partition("|")[0])
        assert {word for word in used if word.startswith("--")} <= known


def test_the_list_of_commands_imports_none_of_them():
    result = rowtailor("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {name} " in result.stdout for name in SUMMARIES)
    assert "rowtailor.cli.output" in result.stderr
    assert "pydantic" not in result.stderr


def test_version_is_the_packages():
    assert rowtailor("--version").stdout == f"rowtailor {version('rowtailor')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ap", ["apply"]), ("apply --fo", ["--format"]), ("apply --format av", ["avro"])],
)
def test_the_shell_completes_commands_options_and_choices(typed, offered):
    asked = {"COMP_WORDS": f"rowtailor {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = rowtailor(env=os.environ | asked | {"_ROWTAILOR_COMPLETE": "complete_bash"})
    assert result.stdout.split() == offered


def test_completion_is_installed_for_the_shell_that_asks(tmp_path):
    script = (
        f"{shlex.quote(ROWTAILOR)} --install-completion && . ~/.bashrc && complete -p rowtailor"
    )
    environment = os.environ | {"HOME": str(tmp_path)}
    printed = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert "-F _rowtailor_completion rowtailor" in printed


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, "syntax"),
        (b"name: \xe9", "syntax"),
        (b"name: [", "syntax"),
        (b"name: shop\nsnik: {}", "unknown-key"),
        (b"name: shop", "missing-key"),
    ],
)
def test_check_gives_json_for_mistakes_in_the_spec_itself(tmp_path, content, code):
    if content is not None:
        (tmp_path / "shop.yaml").write_bytes(content)
    result = rowtailor("check", tmp_path / "shop.yaml", "--json")
    (found,) = json.loads(result.stdout)["diagnostics"]
    assert (result.returncode, found["code"], found["severity"]) == (1, code, "error")
    assert found.keys() == {"code", "severity", "path", "message", "fix"}
