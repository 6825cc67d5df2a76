"""InvokeModel in a vendor's own format. It is bounded and metered, and its output is not read."""

import re

from msgspec import field

from pytest_inferock.records.billing import Billing
from pytest_inferock.records.reply import Choice
from pytest_inferock.records.request import Request
from pytest_inferock.wire.bedrock.metering import GUARDRAIL_ACTION, Metrics, intervened
from pytest_inferock.wire.bedrock.models import add_url
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.inputs import Input
from pytest_inferock.wire.reading import Reading
from pytest_inferock.wire.shapes import Count, Shape, Skipped, parse

# Quotes inside a JSON string are escaped, so a prompt that only mentions one of these keys does not match.
_MEDIA = re.compile(rb'"(?:bytes|images?|image_url|(s3Location))"\s*:')
_SERVER_TOOL = re.compile(rb'"systemTool"\s*:')


class _Limits(Shape):
    """Each vendor's name for the output limit."""

    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_new_tokens: Count | None = None
    max_tokens_to_sample: Count | None = None
    max_gen_len: Count | None = None
    maxTokens: Count | None = None
    maxTokenCount: Count | None = None


class _Body(_Limits):
    inferenceConfig: _Limits | None = None
    textGenerationConfig: _Limits | None = None
    parameters: _Limits | None = None
    n: Count | None = None
    num_generations: Count | None = None
    numResults: Count | None = None


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked = parse(body, _Body, skipped)
    places = filter(None, (asked, asked.inferenceConfig, asked.textGenerationConfig, asked.parameters))
    limits = (getattr(place, name) for place in places for name in _Limits.__struct_fields__)
    request = Request(
        max_output_tokens=max(filter(None, limits), default=None),
        choices=max(asked.n or 1, asked.num_generations or 1, asked.numResults or 1),
        # Models that draw or rank count no tokens, and recorders drop the headers that hold the counts.
        usage_asked=False,
        hidden_tools=True,
        server_tools=("system",) if _SERVER_TOOL.search(body) else (),
    )
    add_url(request, url)
    found = Input()
    for media in _MEDIA.finditer(body):
        found.add_media(inline=not media[1])
    return found.finish(request, body)


class _Event(Shape):
    guardrail: str | None = field(default=None, name=GUARDRAIL_ACTION)
    usage: Metrics | None = field(default=None, name="amazon-bedrock-invocationMetrics")
    error: WireError | str | None = None


class InvokeReading(Reading):
    _metrics: Metrics | None = None
    _guarded = False

    def take_body(self, body: bytes) -> None:
        # An image may come as its own bytes. Anything like JSON or a page has to parse.
        if body.lstrip()[:1] in b"{<":
            self.take_event(body)
        self.recognised = not self.error

    def take_event(self, data: bytes) -> None:
        event = parse(data, _Event, self.skipped)
        self.error = self.error or as_error(event.error)
        self._guarded |= intervened(event.guardrail)
        self._metrics, self.recognised, self.ended = event.usage, True, event.usage is not None

    def nothing_is_missing(self) -> bool:
        # A whole reply that is a JSON array looks like a stream.
        return self._guarded or (self.recognised and not self.request.stream)

    def choices(self) -> list[Choice]:
        return [Choice(opaque=True, finish="customer" if self._guarded else "unknown")]

    def billing(self) -> Billing | None:
        return self._metrics.billing() if self._metrics else None
