from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import pytest

from pytest_inferock.pricing.loading import load_table
from pytest_inferock.reconcile.judging.recorded import expectation
from tests.support.exports import openai_costs_csv, openai_usage_csv
from tests.support.grading import grade


def call_to(host, table_age=1):
    noon = datetime.combine(load_table("openai").as_of + timedelta(table_age), time(12), UTC)
    return grade("openai_chat", url=f"https://{host}/v1/chat/completions", usage=(200_000, 5), started_at=noon)


@pytest.mark.parametrize(
    ("host", "table_age", "billed", "claimed"),
    [
        ("eu.api.openai.com", 1, "1.1", False),
        ("eu.api.openai.com", 1, "1.3", True),
        ("api.openai.com", 1, "1.1", True),
        ("zz.api.openai.com", 1, "1.3", False),
        ("api.openai.com", 60, "1.3", True),
        ("api.openai.com", 61, "1.3", False),
    ],
)
def test_only_a_sure_price_supports_a_claim(workspace, host, table_age, billed, claimed):
    workspace.record([call_to(host, table_age)])
    at_list = [call_to("api.openai.com", table_age)]
    costs = openai_costs_csv(at_list, lambda _, usd: usd * Decimal(billed))
    result = workspace.reconcile(openai_usage_csv(at_list), costs)
    assert bool(result.totals.overcharged_usd) == claimed
    assert any((workspace.folder / "report").glob("claim*")) == claimed


def test_the_image_tools_cost_is_not_expected_in_the_models_own_rows():
    extra = {"tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 1000}}}
    ask = {"tools": [{"type": "image_generation", "model": "gpt-image-2"}]}
    classes = expectation(grade("openai_responses", usage=(1000, 100), ask=ask, extra=extra)).classes
    assert classes == {"input": Decimal("0.0001"), "output": Decimal("0.00005"), "other": Decimal("0.03")}
