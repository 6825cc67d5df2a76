"""Plans and made-up measurements, for tests of estimates and baselines."""

from pytest_inferock.core.settings import Settings
from pytest_inferock.suite.baseline import record_baseline
from pytest_inferock.suite.plan.model import Choices
from pytest_inferock.suite.plan.plan import make_plan
from tests.support.calls import make_call

KEYS = {
    "OPENAI_API_KEY": "openai-key-for-tests",
    "ANTHROPIC_API_KEY": "anthropic-key-for-tests",
    "GEMINI_API_KEY": "gemini-key-for-tests",
    "OPENROUTER_API_KEY": "openrouter-key-for-tests",
}


def plan_in(project, environ=KEYS, settings=None, **choices):
    """A plan for OpenAI, unless told otherwise, in a project folder."""
    choices.setdefault("providers", ("openai",))
    return make_plan(Choices(**choices), Settings(baselines=str(project / "baselines"), **settings or {}), environ)


def calls_of(plan, **fields):
    """One delivered call for each planned one: 1,000 tokens in and 200 out, unless told otherwise."""
    return [
        make_call(provider=part.provider, task=task.id, **fields)
        for part in plan.providers
        for task in part.tasks
        for _ in task.calls
    ]


def record_in(project, environ=KEYS, fields=None, **choices):
    """Record a baseline from made-up calls, and give the project's baseline files."""
    plan = plan_in(project, environ, record_baseline=True, **choices)
    record_baseline(plan.settings, plan.new_run(), calls_of(plan, **fields or {}))
    return sorted((project / "baselines" / "tokens").iterdir())
