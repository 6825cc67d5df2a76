"""Which agent a run will use, and what must be accepted first. The command line and the dashboard both start here."""

import os
import threading
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_inferock.core.errors import Refused, needs_extra
from pytest_inferock.core.home import Home
from pytest_inferock.suite.agent import opencode
from pytest_inferock.suite.agent.install import Install, pinned_build
from pytest_inferock.suite.plan.consent import AcceptedPlan

if TYPE_CHECKING:
    from pytest_inferock.suite.agent.session import AgentSession


class AgentChoice:
    """Raises at once if the agent cannot run here. Nothing is run, fetched or written until `begin`."""

    def __init__(self, home: Home, typed_command: str | None = None, environ: Mapping[str, str] = os.environ) -> None:
        if os.name != "posix":
            raise Refused("The agent generator needs Linux or macOS. Use WSL, or the built-in generator.")
        if find_spec("aiohttp") is None:
            raise Refused(needs_extra("The agent generator", "serve"))
        self._home = home
        self._environ = environ
        self._agent = (
            Install(pinned_build(), home) if typed_command is None else opencode.own_command(typed_command, environ)
        )
        # What the user must be shown and accept, if anything.
        self.install = self._agent if isinstance(self._agent, Install) and not self._agent.is_done() else None

    def begin(
        self,
        accepted: AcceptedPlan,
        install_hash: str | None,
        report_dir: Path | None = None,
        halted: threading.Event | None = None,
    ) -> "AgentSession":
        """Install if need be, and open the run. It takes an accepted plan, so pricing and spend consent come first."""
        if self.install:
            self.install.perform(install_hash, self._environ, halted, accepted.plan.settings)
        if isinstance(self._agent, Install):
            program = opencode.installed_program(self._agent)
        else:
            program = opencode.own_program(self._agent, self._environ)
        from pytest_inferock.suite.agent.session import AgentSession

        return AgentSession(accepted, program, self._home, report_dir)
