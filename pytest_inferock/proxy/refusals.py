"""The proxy's own answers, in the error shape that the provider's SDK reads."""

from aiohttp import web

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.errors import Refused
from pytest_inferock.core.secrets import redact
from pytest_inferock.providers.registry import Entry
from pytest_inferock.records.reason import Reason, reason

# By status: the type as OpenAI, Anthropic and Gemini name it. No SDK retries any of these but the last two.
_KINDS = {
    400: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
    402: ("insufficient_quota", "billing_error", "FAILED_PRECONDITION"),
    403: ("permission_error", "permission_error", "PERMISSION_DENIED"),
    404: ("invalid_request_error", "not_found_error", "NOT_FOUND"),
    426: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    502: ("server_error", "api_error", "UNAVAILABLE"),
    503: ("server_error", "api_error", "UNAVAILABLE"),
}
# A client may be refused for ever, each time for another model or path.
MOST_REASONS = 20


class Refusal(Refused):
    """A request that the proxy will not send. It is never a call, and so never a provider's signal."""

    def __init__(self, status: int, code: str, why: Reason | str) -> None:
        super().__init__(why)
        self.reason = why if isinstance(why, Reason) else reason("problem.text", text=why)
        self.status = status
        self.code = code


def error_response(entry: Entry | None, refusal: Refusal) -> web.Response:
    status, message = refusal.status, f"inferock: {redact(str(refusal))}"
    openai, anthropic, gemini = _KINDS[status]
    body: dict[str, object]
    match entry and entry.marks.error_shape:
        case "anthropic":
            body = {"type": "error", "error": {"type": anthropic, "message": message}}
        case "google":
            body = {"error": {"code": status, "message": message, "status": gemini}}
        case "openrouter":
            body = {"error": {"code": status, "message": message}}
        case _:
            body = {"error": {"message": message, "type": openai, "param": None, "code": f"inferock_{refusal.code}"}}
    headers = {"x-inferock-refusal": refusal.code, "x-should-retry": "true" if status >= 500 else "false"}
    if refusal.code == "busy":
        headers["retry-after"] = "5"
    if entry and entry.signs_as:
        # Where AWS's SDKs look.
        body["message"], headers["x-amzn-errortype"] = message, f"inferock_{refusal.code}"
    return web.Response(status=status, body=to_json(body), content_type="application/json", headers=headers)
