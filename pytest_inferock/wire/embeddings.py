"""Reading embedding calls. The formats share few field names, so one shape holds them all, and no vector is decoded."""

import re
from urllib.parse import unquote

from msgspec import Raw

from pytest_inferock.records.billing import Billing, Metered
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reply import Choice
from pytest_inferock.records.request import Request
from pytest_inferock.wire.bedrock.metering import metrics_in
from pytest_inferock.wire.bedrock.models import without_account
from pytest_inferock.wire.bodies import MAX_OBJECTS, decoded, inflated
from pytest_inferock.wire.error_body import WireError, as_error
from pytest_inferock.wire.gemini.dialect import either_case
from pytest_inferock.wire.paths import bare_path
from pytest_inferock.wire.reading import Reading
from pytest_inferock.wire.routing import Charged
from pytest_inferock.wire.shapes import ABSENT, Count, Shape, Skipped, given, parse

_MODEL_IN_PATH = re.compile(r"/models?/(.+)(?::[a-zA-Z]+|/invoke|/embeddings)$")
# Quotes inside a JSON string are escaped, so a text that only mentions such a field does not match.
_MEDIA_FIELD = re.compile(
    rb'"(?:input_?)?(?:image|video|audio|inline_?data|file_?data)(?:_url|_base64)?"\s*:\s*["{]', re.IGNORECASE
)
# The most that Voyage takes in one input. Gemini takes 8,192, and an image at Cohere comes to fewer.
_MOST_TOKENS_A_FILE = 32_000
_VECTOR = re.compile(rb"\[[-+.,0-9eE \t\r\n]++\]")


class _Asked(Shape):
    model: str | None = None
    # Cohere's.
    images: list[Raw] | None = None


def read_request(body: bytes, url: str, skipped: Skipped) -> Request:
    asked, in_path = parse(body, _Asked, skipped), _MODEL_IN_PATH.search(bare_path(url))
    files = len(asked.images or ()) + len(_MEDIA_FIELD.findall(body))
    return Request(
        model=without_account(unquote(in_path[1])) if in_path else asked.model,
        max_output_tokens=0,
        # Several of these APIs report none, and one path serves both kinds.
        usage_asked=False,
        # The size bounds texts and token arrays. A model's window does not bound files: it holds for each input.
        size=len(body) + files * _MOST_TOKENS_A_FILE,
        media=files > 0,
        other_media=files > 0,
        body=body,
    )


class _Usage(Charged):
    prompt_tokens: Count | None = None
    total_tokens: Count | None = None


class _Units(Shape):
    input_tokens: Count | None = None
    image_tokens: Count | None = None


class _Meta(Shape):
    billed_units: _Units | None = None


@either_case
class _Tokens(Shape):
    modality: str | None = None
    token_count: Count | None = None


class _Metadata(Shape, rename="camel"):
    prompt_token_count: Count | None = None
    # The Gemini API's spelling, and Vertex's.
    prompt_token_details: list[_Tokens] | None = None
    prompt_tokens_details: list[_Tokens] | None = None


class _Embedded(Shape):
    statistics: _Tokens | None = None


class _Prediction(Shape):
    embeddings: _Embedded | None = None


class _Body(Shape, rename={"usage_metadata": "usageMetadata", "titan_count": "inputTextTokenCount"}):
    id: str | None = None
    model: str | None = None
    error: WireError | str | None = None
    data: Raw = ABSENT
    embedding: Raw = ABSENT
    embeddings: Raw = ABSENT
    predictions: list[_Prediction] | None = None
    usage: _Usage | None = None
    meta: _Meta | None = None
    usage_metadata: _Metadata | None = None
    # Ollama's.
    prompt_eval_count: Count | None = None
    titan_count: Count | None = None


class EmbeddingsReading(Reading):
    _body = _Body()

    def body_of(self, exchange: Exchange) -> bytes:
        body = inflated(exchange.response_body, exchange.response_headers, exchange.compressed)
        if len(body) > MAX_OBJECTS:
            # A full batch has more numbers than the limit on values allows.
            body = _VECTOR.sub(b"[]", body)
        # Local servers answer with a bare list, which is no stream.
        return decoded(b'{"data":%b}' % body if body.startswith(b"[") else body, {}, compressed=False)

    def take_body(self, body: bytes) -> None:
        self._body = reply = parse(body, _Body, self.skipped)
        self.model, self.response_id, self.error = reply.model, reply.id, as_error(reply.error)
        self.recognised = bool(reply.predictions) or any(map(given, (reply.data, reply.embedding, reply.embeddings)))

    def take_event(self, data: bytes) -> None:
        self.take_body(data)

    def choices(self) -> list[Choice]:
        # No check of output runs on what was not read.
        return [Choice(opaque=True)]

    def billing(self) -> Billing | None:
        reply = self._body
        usage, google = reply.usage or _Usage(), reply.usage_metadata or _Metadata()
        units = (reply.meta and reply.meta.billed_units) or _Units()
        statistics = [one.embeddings.statistics for one in reply.predictions or () if one.embeddings]
        counts = (
            metrics_in(self.headers).input_token_count,
            usage.prompt_tokens or usage.total_tokens,
            (units.input_tokens or 0) + (units.image_tokens or 0),
            google.prompt_token_count,
            sum(one.token_count or 0 for one in statistics if one),
            reply.prompt_eval_count or reply.titan_count,
        )
        # Every input has some tokens, so a count of none went unreported.
        if not (tokens := next(filter(None, counts), None)):
            return None
        details = google.prompt_token_details or google.prompt_tokens_details or ()
        sent = {one.modality: one.token_count or 0 for one in details}
        metered = Metered(
            input=tokens,
            input_image=units.image_tokens or sent.get("IMAGE", 0),
            input_audio=sent.get("AUDIO", 0),
            input_video=sent.get("VIDEO", 0),
        )
        # Files that are not counted in tokens are billed by the piece, the pixel or the second.
        uncounted = self.request.media and not (sent or units.image_tokens)
        return Billing(
            parts=(metered,),
            other_fees=("embedded_media",) * uncounted,
            charge_usd=usage.charge_usd,
            own_key=bool(usage.is_byok),
        )
