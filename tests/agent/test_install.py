"""The install's own consent, and what is checked before anything is unpacked."""

import base64
import hashlib
import io
import json
import os
import pty
import re
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from pytest_inferock.core.errors import Refused
from pytest_inferock.core.home import Home
from pytest_inferock.suite.agent.install import Build, Install, pinned_build
from tests.support.agent import agent_options, is_alive
from tests.support.dashboard import dashboard_of, text_of
from tests.support.provider import LoopbackProvider
from tests.support.proxy import until

PROGRAM = b"#!/bin/sh\necho 1.0.0\n"


class Npm:
    """First on the PATH. It notes that it ran, and hands over an archive that is not the pinned one."""

    def __init__(self, folder):
        self._log = folder / "ran"
        (folder / "npm").write_text(
            f'#!/bin/sh\necho "$@" "$(env)" > {self._log}\n'
            'for word; do case $word in --pack-destination=*) echo other > "${word#*=}/a.tgz";; esac; done\n'
        )
        (folder / "npm").chmod(0o755)
        self.env = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}

    @property
    def ran(self):
        return self._log.exists() and self._log.read_text()


@pytest.fixture
def npm(tmp_path):
    return Npm(tmp_path)


@pytest.fixture
def env(npm):
    with LoopbackProvider() as server:
        yield server.env("openai") | npm.env
    assert server.requests == []


@pytest.fixture
def install():
    return Install(pinned_build(), Home())


def shows(install, text):
    build = install.build
    facts = (build.package, build.version, build.integrity, "MB to download", str(install.program))
    return all(fact in text for fact in facts)


def test_the_estimate_shows_the_install_and_still_ends_with_its_own_hash(project, env, install):
    run = project.pytest("--inferock-estimate", "--generator=agent", env=env)

    assert shows(install, run.output)
    assert f"agent install hash: {install.hash}" in run.output
    assert run.output.splitlines()[-1].startswith("estimate hash: ")


def test_pricing_and_spend_consent_come_before_the_install(project, env, npm, install):
    options = ["--inferock", "--generator=agent", "--accept-agent-install", install.hash]
    unpriced = project.pytest(*options, "--model=openai:unheard-of", env=env)
    unaccepted = project.pytest(*options, env=env)

    assert (unpriced.code, unaccepted.code, npm.ran) == (4, 4, False)
    assert "pricing unknown" in unpriced.output
    assert "--accept-estimate" in unaccepted.output


def test_spend_consent_is_not_install_consent(project, env, npm, install):
    options = agent_options(project, env)
    for extra in ([], ["--accept-agent-install", options[3].partition("=")[2]]):
        run = project.pytest(*options, *extra, env=env)

        assert (run.code, npm.ran) == (4, False)
        assert shows(install, run.output)
        assert f"--accept-agent-install {install.hash}" in run.output


def test_a_download_that_is_not_the_pinned_one_is_not_installed(project, env, npm, install):
    run = project.pytest(*agent_options(project, env), "--accept-agent-install", install.hash, env=env)

    assert run.code == 4
    assert "is not the pinned one" in run.output
    assert "--ignore-scripts" in npm.ran
    assert env["OPENAI_API_KEY"] not in npm.ran
    assert not install.program.parent.exists()


def test_npm_gets_no_providers_key_of_any_kind(npm, install):
    keys = dict.fromkeys(("OPENAI_ADMIN_KEY", "ANTHROPIC_FOUNDRY_API_KEY"), "key-for-tests")
    with pytest.raises(Refused, match="is not the pinned one"):
        install.perform(install.hash, npm.env | keys | {"NPM_TOKEN": "npms-own"})

    assert "npms-own" in npm.ran
    assert "key-for-tests" not in npm.ran


@pytest.mark.parametrize(("typed", "accepted"), [("RUN\nINSTALL\n", True), ("RUN\nRUN\n", False)])
def test_a_terminal_asks_twice(project, env, npm, typed, accepted):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    run = project.pytest("--inferock", "--generator=agent", env=env, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)

    assert re.search("Type RUN .* Type INSTALL ", run.output.replace("\n", " "))
    assert bool(npm.ran) == accepted


def test_another_file_in_the_agents_place_is_never_run(project, env, install):
    install.program.parent.mkdir(parents=True)
    install.program.write_bytes(PROGRAM)
    install.program.chmod(0o755)

    assert "The agent was not installed" in project.pytest(*agent_options(project, env), env=env).output


def test_without_npm_it_says_what_to_do(install, tmp_path):
    with pytest.raises(Refused, match=r"needs npm.*--inferock-agent-cmd"):
        install.perform(install.hash, {"PATH": str(tmp_path)})


def test_the_dashboard_takes_both_consents(project, npm, install):
    with dashboard_of(project.folder, "openai", env=npm.env) as (dashboard, server):
        assert shows(install, text_of(dashboard.post("/test/estimate", {"openai": "on", "generator": "agent"})))
        form = dashboard.consent_form(openai="on", generator="agent")
        unticked = dashboard.post("/test/start", form)
        unaccepted = dashboard.post("/test/start", form | {"hash": "", "install_hash": install.hash})
        assert (unticked.status, unaccepted.status, npm.ran) == (409, 409, False)
        assert "install was not accepted" in text_of(unticked)

        dashboard.post("/test/start", form | {"install_hash": install.hash})
        assert "is not the pinned one" in text_of(dashboard.ended())
        assert server.requests == []


@pytest.mark.parametrize("how", ["abort", "stop the server"])
def test_the_dashboards_download_can_be_given_up(project, npm, install, tmp_path, how):
    pid = tmp_path / "pid"
    (tmp_path / "npm").write_text(f"#!/bin/sh\necho $$ > {pid}\nexec sleep 600\n")
    with dashboard_of(project.folder, "openai", env=npm.env) as (dashboard, server):
        form = dashboard.consent_form(openai="on", generator="agent")
        dashboard.post("/test/start", form | {"install_hash": install.hash})
        until(lambda: pid.exists() and pid.read_text())
        assert dashboard.get("/test").headers["location"] == "/test/progress"
        assert "No call has been made yet" in text_of(dashboard.get("/test/progress"))
        if how == "abort":
            dashboard.post("/test/abort", {})
            assert "Nothing was installed, and no call was made" in text_of(dashboard.ended())

    assert (server.requests, is_alive(int(pid.read_text()))) == ([], False)


@pytest.mark.program
def test_npm_uses_the_projects_registry_and_runs_no_script(project, tmp_path, monkeypatch):
    trace = tmp_path / "a-script-ran"
    scripts = dict.fromkeys(("preinstall", "install", "postinstall", "prepare", "prepack"), f"touch {trace}")
    manifest = {"name": "made-up-agent", "version": "1.0.0", "scripts": scripts}
    with tarfile.open(tmp_path / "agent.tgz", "w:gz") as archive:
        for name, content in (("package.json", json.dumps(manifest).encode()), ("bin/opencode", PROGRAM)):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512((tmp_path / "agent.tgz").read_bytes()).digest()).decode()
    install = Install(Build("made-up-agent", "1.0.0", integrity, 1, 1, hashlib.sha256(PROGRAM).hexdigest()), Home())

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as registry:
        url = f"http://127.0.0.1:{registry.server_port}"
        versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/agent.tgz"}}}
        (tmp_path / "made-up-agent").write_text(json.dumps({"name": "made-up-agent", "versions": versions}))
        project.write("package.json", "{}")
        project.write(".npmrc", f"registry={url}\n")
        monkeypatch.chdir(project.folder)
        environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        install.perform(install.hash, environ)
        missing = Install(replace(install.build, version="2.0.0"), Home())
        with pytest.raises(Refused, match=r"(?s)could not fetch.*No matching version"):
            missing.perform(missing.hash, environ)
        registry.shutdown()

    assert install.is_done()
    assert os.access(install.program, os.X_OK)
    assert not trace.exists()
    assert sorted(path.name for path in project.folder.iterdir()) == [".npmrc", "package.json"]
    assert list(install.program.parent.iterdir()) == [install.program]
