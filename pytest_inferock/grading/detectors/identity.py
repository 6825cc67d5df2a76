"""duplicate_request_id and retry_amplification: notes what lets the ledger compare one call with another."""

from pytest_inferock.grading.case import Case
from pytest_inferock.records.exchange import Exchange


def attempt_of(exchange: Exchange) -> int | None:
    return retry_count(exchange) if exchange.origin.attempt is None else exchange.origin.attempt


def retry_count(exchange: Exchange) -> int | None:
    retries = exchange.request_headers.get("x-stainless-retry-count", "")
    return int(retries) if retries.isdecimal() and len(retries) < 6 else None


def note_identity(case: Case) -> None:
    call = case.call
    said = [(choice.text, choice.tool_calls) for choice in case.reply.choices]
    digest = case.hasher.digest(repr((said, call.usage)).encode())
    call.fingerprint = f"{case.hasher.name}-{digest[:4].hex()}"
    if call.response_id or call.request_id or call.operation_id:
        case.checks.append("ids")
    if attempt_of(case.exchange) is not None:
        case.checks.append("attempts")
