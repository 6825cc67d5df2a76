"""Run test: choose, see the estimate, consent, follow the run. Only `start` can cause a call."""

import asyncio
import os

from aiohttp import web

from pytest_inferock.core.errors import InferockError
from pytest_inferock.core.home import Home
from pytest_inferock.core.secrets import redact
from pytest_inferock.core.settings import load_settings
from pytest_inferock.dashboard.launch import Launch
from pytest_inferock.dashboard.rendering import Form, form_of, page, query_of, see_other
from pytest_inferock.dashboard.run_form import choices_of, estimate_url, without_consent
from pytest_inferock.providers.access import accesses_of
from pytest_inferock.proxy.addresses import is_usable
from pytest_inferock.records.reason import reason
from pytest_inferock.store.store import Store
from pytest_inferock.suite.agent.choice import AgentChoice
from pytest_inferock.suite.agent.install import InstallNotAccepted
from pytest_inferock.suite.errors import BaselineNotMeasured, NoKey, NotAccepted, PricingUnknown
from pytest_inferock.suite.plan import pricetag
from pytest_inferock.suite.plan.consent import AcceptedPlan, accept_hash, accept_offline, remember
from pytest_inferock.suite.plan.model import Plan
from pytest_inferock.suite.plan.plan import make_plan
from pytest_inferock.suite.runner.session import Session

_ABORTED = reason("problem.aborted")
_STATES: dict[type[InferockError], str] = {
    NoKey: "no_key",
    PricingUnknown: "pricing_unknown",
    BaselineNotMeasured: "baseline_not_measured",
}


class RunPages:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._launch: Launch | None = None
        # Held from the click that consents until its run shows as under way.
        self._starting = asyncio.Lock()
        self._stopped = False
        # The latest choices for a real run, which the first step offers again.
        self._chosen: Form = {}

    async def choose(self, _: web.Request) -> web.Response:
        async with self._starting:
            return see_other("/test/progress") if self._busy else self._choice_page(self._chosen)

    async def submit(self, request: web.Request) -> web.Response:
        """The estimate gets an address, so that it can be reloaded. A pasted key is removed before it gets there."""
        return see_other(estimate_url(await form_of(request)))

    async def estimate(self, request: web.Request) -> web.Response:
        form = query_of(request)
        if not form.get("offline"):
            self._chosen = without_consent(form)
        try:
            return _consent_page(*await asyncio.to_thread(self._plan, form), form)
        except InferockError as error:
            return self._choice_page(form, error)

    async def start(self, request: web.Request) -> web.Response:
        async with self._starting:
            form = await form_of(request)
            if self._busy:
                return page("problem", status=409, problem="A run is already under way. Follow it under Run test.")
            try:
                # Made afresh from today's settings, prices and baseline: the hash must still match.
                plan, agent = await asyncio.to_thread(self._plan, form)
                accepted = await asyncio.to_thread(self._accept, plan, agent, form)
            except (NotAccepted, InstallNotAccepted) as refusal:
                return _consent_page(plan, agent, form, refusal)
            except InferockError as error:
                return self._choice_page(form, error)
            if self._stopped:
                return page("problem", status=503, problem="inferock serve is stopping. No call was made.")
            # The next run should not replace the baseline unasked.
            self._chosen.pop("record_baseline", None)
            self._launch = Launch(
                lambda halted: (
                    agent.begin(accepted, form.get("install_hash"), halted=halted)
                    if agent
                    else Session(accepted, self._home)
                )
            )
            return see_other("/test/progress")

    async def progress(self, _: web.Request) -> web.Response:
        launch = self._launch
        if launch is None:
            return see_other("/test")
        if self._busy:
            return page("progress", progress=launch.session and launch.session.progress(), elapsed_s=launch.elapsed_s)
        if launch.session is None or launch.ending is None:
            raise launch.error or InferockError("The run ended without a receipt. `inferock receipt` shows its calls.")
        if launch.ending.unwritten:
            return page("problem", problem="\n".join([launch.ending.report.error or "", *launch.ending.baseline_notes]))
        return see_other(f"/runs/{launch.session.run.id}")

    async def abort(self, _: web.Request) -> web.Response:
        if self._launch:
            self._launch.abort(_ABORTED)
        return see_other("/test/progress")

    def stop(self) -> None:
        """Abort the run, and start no other. Any thread may call it."""
        self._stopped = True
        if self._launch:
            self._launch.abort()

    async def close(self) -> None:
        """A run that the server's end cuts short still gets its receipt."""
        self.stop()
        if self._launch:
            await asyncio.wait([self._launch.task])

    def baseline_notes_on(self, run_id: str) -> list[str]:
        """What the latest run did to the baselines, which its receipt does not say."""
        ending = self._launch.ending if self._launch else None
        return ending.baseline_notes if ending and ending.report.receipt.runs[0].id == run_id else []

    @property
    def _busy(self) -> bool:
        return self._launch is not None and not self._launch.task.done()

    def _plan(self, form: Form) -> tuple[Plan, AgentChoice | None]:
        settings = load_settings()
        plan = make_plan(choices_of(form, settings), settings, os.environ)
        with Store(self._home) as store:
            remember(plan, store)
        return plan, AgentChoice(self._home) if plan.choices.generator == "agent" else None

    def _accept(self, plan: Plan, agent: AgentChoice | None, form: Form) -> AcceptedPlan:
        with Store(self._home) as store:
            accepted = accept_offline(plan) if plan.choices.offline else accept_hash(plan, form.get("hash", ""), store)
        if agent and agent.install:
            agent.install.require_consent(form.get("install_hash"))
        return accepted

    def _choice_page(self, form: Form, error: InferockError | None = None) -> web.Response:
        settings = load_settings()
        accesses = accesses_of(settings)
        return page(
            "choose",
            status=400 if error else 200,
            accesses=accesses,
            usable={access.provider for access in accesses if is_usable(access)},
            models=settings.models,
            form=form,
            problem=redact(str(error)) if error else None,
            state=next((state for kind, state in _STATES.items() if isinstance(error, kind)), None),
        )


def _consent_page(
    plan: Plan, agent: AgentChoice | None, form: Form, refusal: InferockError | None = None
) -> web.Response:
    return page(
        "consent",
        status=409 if refusal else 200,
        estimate=plan.estimate,
        pricetag=pricetag,
        choices=without_consent(form),
        with_enough_cap=estimate_url(form | {"cap": str(plan.estimate.worst_case_usd)}),
        # Its last line is advice for the command line.
        changes=str(refusal).splitlines()[:-1] if isinstance(refusal, NotAccepted) else None,
        install=agent.install if agent else None,
        install_refused=isinstance(refusal, InstallNotAccepted),
    )
