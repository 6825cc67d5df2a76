"""A child process cannot be metered. So under a cap or a budget it gets no keys, and otherwise the receipt says so."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from mmap import mmap
from threading import RLock
from typing import Any

from pytest_inferock.core.secrets import SHORTEST_KEY
from pytest_inferock.core.settings import Settings
from pytest_inferock.providers.registry import secret_variables
from pytest_inferock.watch.admission import SpendRefused

__tracebackhide__ = True

# Beside the registry's: the clouds' own credentials, and the names under which other clients look for a key.
_SECRETS = """
    AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_SECURITY_TOKEN AWS_WEB_IDENTITY_TOKEN_FILE
    AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN
    GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CREDENTIALS CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE VERTEXAI_CREDENTIALS
    AZURE_AI_API_KEY AZURE_CLIENT_SECRET AZURE_CLIENT_CERTIFICATE_PATH AZURE_FEDERATED_TOKEN_FILE
    CLAUDE_CODE_OAUTH_TOKEN HUGGINGFACE_API_KEY
"""
# These lead to credentials, but their values are ordinary words.
_POINTERS = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE")
# A cloud's SDK that finds no key would go on to another identity: a default file's, or a metadata server's.
_NO_FALLBACK = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_CONFIG_FILE": os.devnull,
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
# A shorter key may be a placeholder, which other values contain by chance.
_SHORTEST_PART = 16
_AROUND = "\"' \r\n"
# They run programs such as uname, whenever an SDK asks what machine it is on.
_HARMLESS_STARTERS = ("platform", "ctypes", "uuid")

# By variable: its value in the child, or None to remove it.
Changes = dict[str, str | None]
# Given a child's environment and its command.
Decide = Callable[[Mapping[Any, Any], str], Changes]


class Children:
    def __init__(self, settings: Settings) -> None:
        self._secret_names = {*map(str.upper, secret_variables(settings)), *_SECRETS.split()}
        # Remembered, since a test may move a key to another name.
        self._secrets: set[str] = set()
        self._keys_in(os.environ)
        # The packages whose children are left alone.
        self.trusted = set(_HARMLESS_STARTERS)
        # The variables that were withheld since this was last cleared.
        self.withheld: set[str] = set()
        # Whether any child kept its keys, and whether any lost them. A forked process writes here too.
        self._started = mmap(-1, 2)

    def notes(self) -> list[str]:
        codes = ("watch.children_unseen", "watch.keys_withheld")
        return [code for code, happened in zip(codes, self._started[:], strict=True) if happened]

    def changes(self, environ: Mapping[Any, Any], command: str, *, limited: bool) -> Changes:
        if _starter() in self.trusted:
            return {}
        self._keys_in(os.environ)
        keys, in_command = self._keys_in(environ), self._holds_secret(command)
        if in_command and limited:
            raise SpendRefused(
                "A child process was not started: its command holds a key, and no cap can be held there."
            )
        if keys or in_command:
            self._started[limited] = 1
        if not (keys and limited):
            return {}
        self.withheld.update(keys)
        # A value that only has a key in it stays, without the key: git rejects a numbered setting that is missing.
        values = {os.fsdecode(name): os.fsdecode(value) for name, value in environ.items()}
        return {**{name: self._without_keys(name, values[name]) for name in keys}, **_NO_FALLBACK}

    def _without_keys(self, name: str, value: str) -> str | None:
        if name.upper() in self._secret_names or name in _POINTERS or value.strip(_AROUND) in self._secrets:
            return None
        for key in sorted(self._secrets, key=len, reverse=True):
            value = value.replace(key, "withheld")
        return value

    def _keys_in(self, environ: Mapping[Any, Any]) -> list[str]:
        values = {os.fsdecode(name): os.fsdecode(value).strip(_AROUND) for name, value in environ.items()}
        values = {name: value for name, value in values.items() if value not in ("", os.devnull)}
        secrets = {name: value for name, value in values.items() if name.upper() in self._secret_names}
        self._secrets.update([value for value in secrets.values() if len(value) >= SHORTEST_KEY])
        return [name for name, value in values.items() if name in (*secrets, *_POINTERS) or self._holds_secret(value)]

    def _holds_secret(self, text: str) -> bool:
        return text in self._secrets or any(len(key) >= _SHORTEST_PART and key in text for key in list(self._secrets))


def _starter() -> str:
    """The package that asked for the child."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pytest_inferock.watch.", "subprocess")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _words(*arguments: object) -> str:
    return repr([each for each in arguments if isinstance(each, str | bytes | list | tuple)])


def given_env(position: int | None, start: Callable[..., Any], decide: Decide) -> Callable[..., Any]:
    """For a function that takes `env`, by name or at this position."""

    @wraps(start)
    def guarded(*args: Any, **options: Any) -> Any:
        at = position if position is not None and position < len(args) else None
        given = options.get("env") if at is None else args[at]
        environ = os.environ if given is None else given
        if changes := decide(environ, _words(*args[:at], options.get("args"), options.get("cmd"))):
            merged = {os.fsdecode(name): value for name, value in environ.items()} | changes
            env = {name: value for name, value in merged.items() if value is not None}
            if at is None:
                options["env"] = env
            else:
                args = (*args[:at], env, *args[at + 1 :])
        return start(*args, **options)

    return guarded


def inheriting(start: Callable[..., Any], decide: Decide) -> Callable[..., Any]:
    """For a function whose child gets the process's own environment."""

    @wraps(start)
    def guarded(*args: Any, **options: Any) -> Any:
        with _PROCESS_ENVIRONMENT.changed(decide(os.environ, _words(*args, *options.values()))):
            return start(*args, **options)

    return guarded


class _ProcessEnvironment:
    """Changed below `os.environ`, so that other threads still find their keys."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._users = 0
        self._names: set[str] = set()

    @contextmanager
    def changed(self, changes: Changes) -> Iterator[None]:
        with self._lock:
            self._users += 1
            self._names.update(changes)
            self._put(changes)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._put({name: os.environ.get(name) for name in self._names})
                    self._names.clear()

    def _put(self, changes: Changes) -> None:
        for name, value in changes.items():
            if value is None:
                os.unsetenv(name)
            else:
                os.putenv(name, value)


_PROCESS_ENVIRONMENT = _ProcessEnvironment()
