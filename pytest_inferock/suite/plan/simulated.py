"""A plan's simulator. An offline run has no earlier runs, so a healthy one also stands in for them."""

from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.access import Access
from pytest_inferock.records.call import BASELINE_RUNS
from pytest_inferock.records.serving import ServingBaseline
from pytest_inferock.simulator import KnownPrompt, Simulator
from pytest_inferock.simulator.faults import fault_names
from pytest_inferock.suite.plan.costs import exchange_of
from pytest_inferock.suite.plan.model import Choices, ProviderPlan
from pytest_inferock.suite.serving import input_counts, samples_of


def simulator_for(part: ProviderPlan, faults: tuple[str, ...], settings: Settings) -> Simulator:
    prompts = [KnownPrompt(task.id, call.contract, call.prompt.text) for task in part.tasks for call in task.calls]
    return Simulator(faults, settings, prompts)


def simulated_baseline(
    part: ProviderPlan, access: Access, settings: Settings, choices: Choices
) -> ServingBaseline | None:
    """Only where it was asked for: under any other fault, a changed count would be a second signal for one cause."""
    if not choices.fingerprint and "serving_changed" not in fault_names(choices.faults):
        return None
    simulator, grader, calls = simulator_for(part, (), settings), Grader(settings, may_download=False), []
    for task in part.tasks:
        for planned in task.calls:
            sent = exchange_of(planned, part, access)
            reply = simulator.answer(part.provider, "POST", sent.url, sent.request_headers, sent.request_body)
            sent.status, sent.response_headers, sent.response_body = reply.status, reply.headers, reply.body
            calls.append(grader.grade(sent))
    samples = samples_of(calls)
    return ServingBaseline(input_counts(calls), (samples,) * BASELINE_RUNS if samples else None)
