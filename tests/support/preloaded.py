"""A Popen for Python that forks its child from an interpreter which has already loaded the package and its libraries.

The child is a real one, with its own streams, folder, variables and exit code. It only saves the second that imports
and vocabularies take. A test of what is imported, or in which order, must use subprocess.Popen.
"""

import atexit
import ctypes
import gc
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

_LIBRARIES = (
    *("pytest", "_pytest.junitxml", "_pytest.unittest", "pdb", "unittest", "execnet", "filelock", "wrapt", "yaml"),
    *("httpx", "httpcore", "anyio._backends._asyncio", "jsonschema", "tiktoken.load", "regex"),
)
_OURS = (
    *("audit.run", "reconcile.exports.record", "dashboard.app", "proxy.server", "report.verify", "report.merge"),
    *("suite.runner.session", "suite.runner.runner", "suite.plan.plan", "suite.plan.pricetag", "cli.main"),
    *("watch.watcher", "simulator.engine", "report.terminal"),
)
# An interpreter reads these only as it starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_PR_SET_CHILD_SUBREAPER = 36

_server = None
_asking = threading.Lock()


class Popen(subprocess.Popen):
    def __init__(self, args, **options):
        self._options = options
        super().__init__(args, **options)

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        env = dict(os.environ if env is None else env)
        program = [str(word) for word in args[1:] if word not in ("-u", "-B")]
        same_start = _read_at_start(env) == _read_at_start(os.environ)
        plain = not (preexec_fn or pass_fds) and sys.platform == "linux"
        if not (plain and same_start and args[0] == sys.executable and program[0] in ("-m", "-c")):
            return super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest)
        pipes = p2cread, _, _, c2pwrite, _, errwrite = rest[3:9]
        streams = [own if given == -1 else given for own, given in enumerate((p2cread, c2pwrite, errwrite))]
        self.pid = _ask((program, Path(cwd or ".").absolute(), env, self._options.get("start_new_session")), streams)
        self._child_created = True
        return self._close_pipe_fds(*pipes)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _ask(request, streams):
    global _server
    with _asking:
        if not _server:
            _server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            atexit.register(subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]).wait)
            atexit.register(_server.close)
            theirs.close()
        # The server forks twice. The orphan becomes our child, so Popen can wait for it.
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(_server, [pickle.dumps(request)], streams)
            # In either order: its id, once it is ready, and a zero, once it is ours.
            return int(_server.recv(32)) + int(_server.recv(32))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _serve(connection):
    """Returns only in a child, with what it is to run."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (received := socket.recv_fds(connection, 2**20, 3))[0]:
        request, streams, *_ = received
        if middle := os.fork():
            os.waitpid(middle, 0)
            connection.send(b"0")
            for stream in streams:
                os.close(stream)
        elif os.fork():
            os._exit(0)
        else:
            program, cwd, env, new_session = pickle.loads(request)
            if new_session:
                os.setsid()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            connection.send(b"%d" % os.getpid())
            connection.close()
            return program, cwd, env, streams
    os._exit(0)


def _with_own_server(streams):
    """pytest's workers must be its children, in its process group. Returns in a worker too, with what it is to run."""
    global _server
    _server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork():
        theirs.close()
        subprocess.Popen = Popen
        return None
    _server.close()
    for stream in streams:
        os.close(stream)
    return _serve(theirs)


def _run(program, cwd, env, streams):
    for own, given in enumerate(streams):
        os.dup2(given, own)
        os.close(given)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    kind, target, *arguments = program
    sys.argv, code = [kind, *arguments], 0
    sys.path.insert(0, str(cwd))
    try:
        if kind == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as ended:
        code = ended.code or 0
    # As an interpreter ends, but without freeing every object.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def _load():
    from pytest_inferock.grading.tokens.counting import Tokenizers
    from pytest_inferock.pricing.loading import load_table
    from pytest_inferock.providers.registry import PROVIDERS
    from pytest_inferock.report.html import templates
    from pytest_inferock.suite.manifest import load_suite

    for name in (*_LIBRARIES, *(f"pytest_inferock.{name}" for name in _OURS)):
        import_module(name)
    load_suite()
    for provider in PROVIDERS:
        load_table(provider)
    for name in ("o200k_base", "cl100k_base", "claude"):
        Tokenizers(may_download=False).get(name)
    for name in templates().list_templates():
        templates().get_template(name)
    gc.freeze()


if __name__ == "__main__":
    _load()
    job = _serve(socket.socket(fileno=int(sys.argv[1])))
    if {"--inferock", "--inferock-offline"} & {*job[0]} or any(word.startswith("-n") for word in job[0]):
        job = _with_own_server(job[3]) or job
    _run(*job)
