"""What InvokeModel adds to any vendor's request and reply."""

from msgspec.structs import replace

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.request import Request
from pytest_inferock.wire.shapes import Count, Shape

GUARDRAIL_ACTION = "amazon-bedrock-guardrailAction"
GUARDRAIL_FEE = ("guardrail",)
_TIER, _SPEED = "x-amzn-bedrock-service-tier", "x-amzn-bedrock-performanceconfig-latency"
# In the order of the fields of Metrics.
_COUNTS = [
    f"x-amzn-bedrock-{kind}-token-count" for kind in ("input", "output", "cache-read-input", "cache-write-input")
]


def intervened(action: str | None) -> bool:
    """The caller's own guardrail blocked the call, or masked words in its reply."""
    return action is not None and "INTERVENED" in action


class Metrics(Shape, rename="camel"):
    input_token_count: Count | None = None
    output_token_count: Count | None = None
    cache_read_input_token_count: Count | None = None
    cache_write_input_token_count: Count | None = None

    def billing(self) -> Billing | None:
        if self.input_token_count is None:
            return None
        read, written = self.cache_read_input_token_count or 0, self.cache_write_input_token_count or 0
        total, output = self.input_token_count + read + written, self.output_token_count or 0
        return Billing(parts=(Metered(input=total, cache_read=read, cache_write=written, output=output),))


def add_headers(request: Request, headers: dict[str, str]) -> None:
    request.tier, request.speed = headers.get(_TIER, request.tier), headers.get(_SPEED, request.speed)
    request.batch |= headers.get(_TIER) == "flex"
    request.guarded |= "x-amzn-bedrock-guardrailidentifier" in headers


def metrics_in(headers: dict[str, str]) -> Metrics:
    counts = (headers.get(name, "") for name in _COUNTS)
    return Metrics(*(int(text) if text.isdecimal() and len(text) < 16 else None for text in counts))


def with_headers(billing: Billing | None, headers: dict[str, str]) -> Billing | None:
    """The headers give the tier that was served, and the counts where the body has none that we read."""
    if billing is None:
        billing = metrics_in(headers).billing()
    return billing and replace(billing, tier=headers.get(_TIER, billing.tier), speed=headers.get(_SPEED, billing.speed))
