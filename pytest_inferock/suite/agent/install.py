"""Installing the pinned opencode, which takes a consent of its own."""

import base64
import hashlib
import platform
import shutil
import sys
import sysconfig
import tarfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_inferock.core.encoding import digest
from pytest_inferock.core.errors import Refused
from pytest_inferock.core.files import replacing
from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Settings
from pytest_inferock.core.text import printable
from pytest_inferock.providers.registry import secret_variables
from pytest_inferock.suite.agent.scratch import Scratch

CONFIRMATION = "INSTALL"
USE_YOUR_OWN = "name an opencode that you have with --inferock-agent-cmd"

_PROGRAM_IN_ARCHIVE = "package/bin/opencode"
_PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
_DOWNLOAD_LIMIT_S = 900
_POLL_S = 0.05


class InstallNotAccepted(Refused):
    pass


class Build(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    package: str
    version: str
    # Of the archive, as npm writes it.
    integrity: str
    download_bytes: int
    program_bytes: int
    program_sha256: str


def pinned_build() -> Build:
    builds = msgspec.toml.decode((Path(__file__).parent / "data" / "opencode.toml").read_bytes(), type=dict[str, Build])
    processor = platform.machine().lower()
    musl = "-musl" if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "") else ""
    here = f"{sys.platform}-{_PROCESSORS.get(processor, processor)}{musl}"
    if here not in builds:
        raise Refused(f"No opencode build is pinned for {here}. Use the built-in generator, or {USE_YOUR_OWN}.")
    return builds[here]


@dataclass(frozen=True)
class Install:
    """One build, and where it goes."""

    build: Build
    home: Home

    @property
    def program(self) -> Path:
        return self.home.path / "agents" / f"{self.build.package}-{self.build.version}" / "opencode"

    @property
    def hash(self) -> str:
        """It leaves out where the home is, so that it holds from one CI machine to the next."""
        return digest(self.build)

    def is_done(self) -> bool:
        """Checks the content: a home can come from a cache or a checkout, and this file is about to be run."""
        try:
            with self.program.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == self.build.program_sha256
        except OSError:
            return False

    def facts(self) -> list[tuple[str, str]]:
        build = self.build
        return [
            ("package", f"{build.package}, from the registry that your npm uses"),
            ("version", build.version),
            ("integrity", build.integrity),
            ("size", f"{build.download_bytes / 1e6:.0f} MB to download, {build.program_bytes / 1e6:.0f} MB on disk"),
            ("destination", printable(str(self.program))),
        ]

    def render(self) -> str:
        return "\n".join(
            [
                "The agent must be installed first. One file is unpacked, and no install script runs.\n",
                *(f"  {label:<13}{fact}" for label, fact in self.facts()),
                f"\nagent install hash: {self.hash}",
            ]
        )

    def require_consent(self, accepted_hash: str | None) -> None:
        if (accepted_hash or "").strip().lower().rpartition(":")[2] != self.hash.removeprefix("sha256:"):
            why = "that is not this install's hash, which differs by platform" if accepted_hash else "it needs consent"
            raise InstallNotAccepted(
                f"The agent was not installed, and no call was made: {why}. Type {CONFIRMATION} at a terminal, "
                f"{USE_YOUR_OWN}, or pass --accept-agent-install {self.hash}"
            )

    def perform(
        self,
        accepted_hash: str | None,
        environ: Mapping[str, str],
        halted: threading.Event | None = None,
        settings: Settings | None = None,
    ) -> None:
        """Download, verify and unpack. Nothing is fetched without consent, and `halted` cancels the download."""
        self.require_consent(accepted_hash)
        self.home.create()
        keys = secret_variables(settings or Settings())
        environ = {name: value for name, value in environ.items() if name not in keys}
        with Scratch() as scratch:
            archive = self._download(scratch, environ, halted or threading.Event())
            with archive.open("rb") as file:
                found = "sha512-" + base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
            if found != self.build.integrity:
                raise Refused(
                    f"The download of {self.build.package} is not the pinned one: its integrity is {found}. Nothing "
                    "was installed. Check your npm registry, and any proxy on the way."
                )
            with tarfile.open(archive) as package, replacing(self.program) as program:
                packed = package.extractfile(_PROGRAM_IN_ARCHIVE)
                assert packed is not None
                shutil.copyfileobj(packed, program)
                Path(program.name).chmod(0o755)

    def _download(self, scratch: Scratch, environ: Mapping[str, str], halted: threading.Event) -> Path:
        """Runs npm in the project's folder: only npm knows the user's registry, login, proxy and certificates."""
        npm = shutil.which("npm", path=environ.get("PATH"))
        if npm is None:
            raise Refused(f"Installing the agent needs npm, which is not on the PATH. Install it, or {USE_YOUR_OWN}.")
        name = f"{self.build.package}@{self.build.version}"
        options = ["--ignore-scripts", "--loglevel=error", "--no-update-notifier", "--logs-max=0"]
        places = [f"--pack-destination={scratch.folder}", f"--cache={scratch.folder / 'cache'}"]
        process = scratch.start([npm, "pack", name, *options, *places], dict(environ), None)
        deadline = time.monotonic() + _DOWNLOAD_LIMIT_S
        while (failed := process.poll()) is None:
            if halted.wait(_POLL_S):
                raise Refused("The download of the agent was aborted. Nothing was installed, and no call was made.")
            if time.monotonic() > deadline:
                raise Refused(f"npm did not fetch {name} in {_DOWNLOAD_LIMIT_S} s. Check your network.")
        archive = next(scratch.folder.glob("*.tgz"), None)
        if failed or archive is None:
            raise Refused(
                f"npm could not fetch {name}. Check `npm config get registry` and your network, or {USE_YOUR_OWN}.\n"
                + scratch.last_words(lines=8)
            )
        return archive
