"""Write the manual's tables of options, commands, settings and providers, from the program.

python -m scripts.doc_tables

A table goes between `<!-- generated: NAME -->` and `<!-- end generated -->`, on any page.
"""

import argparse
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import get_args

import click
import pytest

from pytest_inferock.cli.main import inferock
from pytest_inferock.core.settings import Settings
from pytest_inferock.plugin.entry import pytest_addoption
from pytest_inferock.providers.registry import BRANCHES, BUILT_IN, Entry

ROOT = Path(__file__).parent.parent
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
_REGION = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end generated -->)", re.DOTALL)
# What the user writes in place of NAME in [tool.inferock.TABLE.NAME].
_KEYED_BY = {"providers": "ID", "prices": "MODEL", "pins": "MODEL"}


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (head, *rows)]
    return "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:]])


def _code(*words: str | None) -> str:
    return f"`{' '.join(filter(None, words))}`"


def pytest_options() -> str:
    parser = pytest.Parser(_ispytest=True)
    pytest_addoption(parser)
    rows = []
    for option in parser.getgroup("inferock").options:
        name, about = option.names()[0], option.attrs()
        if about["help"] != argparse.SUPPRESS:
            star = "\\*" if about["help"].startswith("*") else ""
            rows.append((_code(name, about.get("metavar")) + star, about["help"].removeprefix("* ")))
    return _table(("Option", "Meaning"), rows)


def _commands(group: click.Group = inferock, prefix: str = "") -> Iterator[tuple[str, click.Context]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, click.Context(command)


def commands() -> str:
    rows = []
    for name, context in _commands():
        _options, *arguments = context.command.collect_usage_pieces(context)
        rows.append((_code(name, *arguments), " ".join(context.command.help.split("\n\n")[0].split())))
    return _table(("Command", "Purpose"), rows)


def command_options() -> str:
    """An option that several commands share gets one row."""
    defaults: dict[tuple[str, str], dict[str, object]] = {}
    for name, context in _commands():
        for option in context.command.params:
            if isinstance(option, click.Option):
                value = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else option.metavar
                row = defaults.setdefault((_code(option.opts[0], value), option.help), {})
                row[name] = option.default if option.show_default else None
    rows = [(usage, ", ".join(row), text + _default(row)) for (usage, text), row in defaults.items()]
    return _table(("Option", "Commands", "Meaning"), rows)


def _default(by_command: dict[str, object]) -> str:
    values = list(by_command.values())
    usual = max(values, key=values.count)
    others = "".join(f", or {value} for {name}" for name, value in by_command.items() if value != usual)
    return "" if usual is None else f" Default: {usual}{others}."


def _settings(shape: type, prefix: str = "") -> Iterator[tuple[str, str]]:
    source = "".join(inspect.getsource(each) for each in shape.__mro__ if is_dataclass(each))
    comments = {name: text for text, name in re.findall(r"^    # (.+)\n    (\w+):", source, re.MULTILINE)}
    for field in fields(shape):
        key = prefix + field.name
        if inner := next(filter(is_dataclass, (field.type, *get_args(field.type))), None):
            yield from _settings(inner, f"{key}." if inner is field.type else f"{key}.{_KEYED_BY[key]}.")
        elif field.default is field.default_factory is MISSING:
            yield _code(key), f"{comments[field.name]} Required."
        elif field.default in (MISSING, None, ()):
            yield _code(key), comments[field.name]
        else:
            yield _code(key, "=", json.dumps(field.default, default=int)), comments[field.name]


def settings() -> str:
    return _table(("Setting", "Meaning"), _settings(Settings))


def providers() -> str:
    """The many hosts that need only a key are listed below the table."""
    rows, others = [], []
    for provider, entry in BUILT_IN.items():
        if entry.model or entry.deployments:
            rows.append((_code(provider), *_variables(entry), _code(entry.model) if entry.model else "none"))
            rows += [(each.title, *_variables(each), "none") for each in BRANCHES if each.id == provider]
        else:
            named_after_it = entry.key_variable == f"{provider.replace('-', '_').upper()}_API_KEY"
            others.append(_code(provider) + ("" if named_after_it else f" ({_code(entry.key_variable)})"))
    return _table(("Provider", "Key", "Base URL", "Default model"), rows) + (
        "\nThe other providers have no default model. Unless another is shown, their variables are named after them, "
        f"as `GROQ_API_KEY` and `GROQ_BASE_URL` are: {', '.join(sorted(others))}.\n"
    )


def _variables(entry: Entry) -> tuple[str, str]:
    return ", ".join(map(_code, entry.key_variables)), _code(entry.base_url_variable)


TABLES = {
    "pytest options": pytest_options,
    "commands": commands,
    "command options": command_options,
    "settings": settings,
    "providers": providers,
}


def filled(page: str) -> str:
    return _REGION.sub(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n{found[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
