"""Hooks each HTTP library and each way to start a process as it is imported, so that an unused one costs nothing.

A hook is never removed, since mocks save and restore whatever they find. With no watcher it only passes calls on.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from pytest_inferock.core.money import ZERO
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.records.reason import Reason, reason
from pytest_inferock.watch.call import EndingOf, WatchedCall
from pytest_inferock.watch.children import Changes, given_env, inheriting
from pytest_inferock.watch.scope import Scope
from pytest_inferock.watch.watcher import Description, Watcher

__tracebackhide__ = True

# A library, the module here that hooks it, and the function there that does so.
_HOOKS = (
    ("httpx", "on_httpx", "hook"),
    ("httpx2", "on_httpx", "hook"),
    ("aiohttp", "on_aiohttp", "hook"),
    ("requests", "on_requests", "hook"),
    ("httpcore", "network", "hook_httpcore"),
    ("httpcore2", "network", "hook_httpcore"),
    ("aiohttp", "network", "hook_aiohttp"),
    ("http.client", "on_http_client", "hook"),
    ("urllib3", "network", "hook_urllib3"),
    ("botocore.auth", "labels_header", "hook_botocore"),
)
# A module, what in it starts a child process, and how that is guarded. The other ways lead to one of these.
_STARTERS: tuple[tuple[str, str, Callable[..., Any]], ...] = (
    ("subprocess", "Popen.__init__", partial(given_env, 11)),
    *(("os", name, partial(given_env, 2)) for name in ("execve", "posix_spawn", "posix_spawnp")),
    *(("os", name, inheriting) for name in ("system", "execv")),
    *(("uvloop", f"Loop.subprocess_{name}", partial(given_env, None)) for name in ("exec", "shell")),
)
# The modules that say what a new Python worker is sent first.
_PREPARERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn")

# More than one only where a test runs pytest inside its own process.
_watchers: list[Watcher] = []
_hooked: set[tuple[ModuleType, str]] = set()
_failures: list[Reason] = []


def start(watcher: Watcher) -> Callable[[], None]:
    """Send every library's calls to this watcher, until what is returned is called."""
    _await_imports()
    _watchers.append(watcher)
    _tell_of_failures()
    return partial(_watchers.remove, watcher)


def begin_call(
    method: str | None, describe: Callable[[], Description], ending_of: EndingOf, *, on_loop: bool = False
) -> WatchedCall | None:
    """Nothing that a provider bills by the call is asked for with any method but POST. A GET may bring its result."""
    if _watchers and (verb := str(method).upper()) in ("POST", "GET"):
        return _watchers[-1].begin(verb, describe, ending_of, on_loop)
    return None


def may_be_call(method: str, url: str, headers: dict[str, str]) -> bool:
    return bool(_watchers) and _watchers[-1].may_be_call(method, url, headers)


def withholds_labels(url: str, headers: dict[str, str]) -> bool:
    return bool(_watchers) and _watchers[-1].withholds_labels(url, headers)


def _child_changes(environ: Mapping[Any, Any], command: str) -> Changes:
    return _watchers[-1].child_changes(environ, command) if _watchers else {}


@cache
def _await_imports() -> None:
    for library, hooks, function in _HOOKS:
        register_post_import_hook(partial(_hook, hooks, function), library)
    for module, path, guard in _STARTERS:
        register_post_import_hook(partial(_guard, path, guard), module)
    for module in _PREPARERS:
        register_post_import_hook(partial(_guard, "get_preparation_data", _preparing), module)


def _guard(path: str, guard: Callable[..., Any], module: ModuleType) -> None:
    kind, _, name = path.rpartition(".")
    owner = getattr(module, kind, module)
    # Windows has no posix_spawn.
    if start := getattr(owner, name, None):
        setattr(owner, name, guard(start, _child_changes))


def _preparing(prepare: Callable[..., Any], _: object) -> Callable[..., Any]:
    """A worker refuses calls as a fork does. With no keys it might die on an import, and its pool wait for ever."""

    @wraps(prepare)
    def guarded(*args: Any, **options: Any) -> Any:
        data = prepare(*args, **options)
        if _watchers and _watchers[-1].limits_new_worker():
            find_us = _OnArrival(exec, "import sys; sys.path[:] = path", {"path": sys.path})
            data["inferock"] = [find_us, _OnArrival(_refuse_calls, _watchers[-1].settings)]
        return data

    return guarded


class _OnArrival:
    """A function that is called by the process that unpickles this."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _refuse_calls(settings: Settings) -> None:
    watcher = Watcher(settings, ZERO)
    watcher.leave_run_to_parent()
    watcher.scope = Scope(str)
    start(watcher)


def _hook(hooks: str, function: str, library: ModuleType) -> None:
    # httpx2 can stand in for httpx, and is then seen under both names.
    if (library, hooks) in _hooked:
        return
    _hooked.add((library, hooks))
    try:
        getattr(import_module(f"pytest_inferock.watch.{hooks}"), function)(library)
    except Exception as error:
        name = f"{library.__name__} {getattr(library, '__version__', '')}"
        _failures.append(reason("problem.unwatched", library=name, error=excerpt(repr(error))))
        _tell_of_failures()


def _tell_of_failures() -> None:
    for watcher in _watchers:
        for failure in _failures:
            watcher.report(failure)
            watcher.blind = failure
