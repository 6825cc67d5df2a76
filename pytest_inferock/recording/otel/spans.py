"""A Call as a span in the GenAI semantic conventions. What they have no name for is under `inferock.`."""

from decimal import Decimal

from pytest_inferock.core.money import ZERO, digits
from pytest_inferock.records.call import Call

Attributes = dict[str, str | bool | int | float | tuple[str, ...]]

# Those that the conventions spell otherwise.
PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "x-ai": "x_ai",
}
# Every other format is a chat.
OPERATIONS = {
    "gemini_generate": "generate_content",
    "gemini_interactions": "generate_content",
    "embeddings": "embeddings",
    None: "unknown",
}


def name_of(call: Call) -> str:
    return f"{_operation(call)} {call.requested_model or call.served_model or ''}".strip()


def error_of(call: Call) -> str | None:
    """Never a failure's message, which may quote the provider."""
    if call.failure:
        return call.failure.kind
    return "cut" if call.outcome == "cut" else None


def attributes_of(call: Call, *, simulated: bool) -> Attributes:
    """What is unknown is left out, and is never zero."""
    usage, first_ms = call.usage, call.timing.first_ms if call.timing else None
    losses = [signal.money_loss_usd for signal in call.signals]
    known = {
        "gen_ai.operation.name": _operation(call),
        "gen_ai.provider.name": PROVIDER_NAMES.get(call.provider, call.provider),
        "gen_ai.request.model": call.requested_model,
        "gen_ai.response.model": call.served_model,
        "gen_ai.response.id": call.response_id,
        "gen_ai.response.time_to_first_chunk": None if first_ms is None else first_ms / 1000,
        "gen_ai.usage.input_tokens": usage and usage.input,
        "gen_ai.usage.output_tokens": usage and usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage and usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage and usage.reasoning,
        "http.response.status_code": call.status,
        "error.type": error_of(call),
        "inferock.run_id": call.run_id,
        "inferock.call_id": call.id,
        "inferock.outcome": call.outcome,
        "inferock.simulated": simulated,
        "inferock.mocked": call.mocked,
        "inferock.fetched": call.fetched,
        "inferock.task": call.task,
        "inferock.host": call.host,
        "inferock.cost_usd": call.cost_usd,
        "inferock.cost_usd_exact": None if call.cost_usd is None else digits(call.cost_usd),
        "inferock.cost_is_whole": call.cost_is_whole,
        "inferock.money_loss_usd": None if None in losses else sum(filter(None, losses), ZERO),
        "inferock.signals": tuple(signal.code for signal in call.signals) or None,
        "inferock.labels_dropped": call.labels_dropped or None,
        **{f"inferock.label.{name}": value for name, value in call.labels.items()},
    }
    return {name: _sendable(value) for name, value in known.items() if value is not None}


def _operation(call: Call) -> str:
    return OPERATIONS.get(call.route, "chat")


def _sendable(value: object) -> str | bool | int | float | tuple[str, ...]:
    if isinstance(value, Decimal):
        return float(value)
    # A provider can report any count, and one that does not fit in 64 bits would spoil its whole batch.
    fits = isinstance(value, str | float | tuple) or (isinstance(value, int) and abs(value) < 2**63)
    return value if fits else str(value)  # type: ignore[return-value]
