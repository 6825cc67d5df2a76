"""What may be kept of an error. Its words, and even its code, can repeat the prompt."""

import re
from urllib.parse import unquote

from msgspec.structs import replace

from pytest_inferock.core.secrets import redact
from pytest_inferock.core.text import excerpt
from pytest_inferock.records.call import Failure
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.error_body import Upstream, WireError, is_status
from pytest_inferock.wire.errors import OverLimit

_MOST_NAMES = 8
_ACCOUNT = re.compile(r"(?<=:)\d{12}(?=:)")

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z_.-]{1,63}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# What errors' names are made of. A prompt may hold these words too, and that makes no name an echo of it.
_ERROR_WORD = re.compile(
    r"access|api|argument|auth(entication)?|bad|balance|billing|budget|capacity|content|context|credits?|deadline"
    r"|denied|down|enforced|error|exceeded|exception|exhausted|failed|filter|flight|for|format|found|gateway|image|in"
    r"|insufficient|internal|invalid|is|json|key|large|length|limit(ed)?|long|many|max|missing|model|not|of|output"
    r"|overloaded|parameter|payment|permission|policy|precondition|prompt|provider|quota|ramp|rate|reached|requests?"
    r"|required|resource|response|schema|server|service|slow|spend|timeout|tokens?|too|tool|type|unauthenticated"
    r"|unavailable|unknown|unsupported|usage|value|violation|validation|throttling|stream|ready"
    r"|above|account|below|country|deactivated|empty|encrypted|hard|integer|min|organization|project|region|string"
    r"|territory|array|decimal|active|mismatch|deployment|file|url|parse|function|call|use|generation"
)
_ESCAPED_ASCII = re.compile(r"\\+u00([0-7][0-9a-f])|&#x([0-7][0-9a-f]);|&#(\d{2,3});", re.IGNORECASE)


def described(exchange: Exchange, failure: Failure, error: WireError, cause: str | None = None) -> Failure:
    """With the error's type and code. Its words can repeat the prompt, so they are kept only of the suite's own."""
    names = list(dict.fromkeys(name for name in error.names[:_MOST_NAMES] if _may_keep(name, exchange)))
    general = (error.type, error.status, (error.metadata or Upstream()).error_type)
    kind = next((name for name in general if isinstance(name, str) and name in names), None)
    code = next((name for name in names if name != kind or name == error.code), None)
    if code is None and is_status(error.code) and str(error.code) != str(exchange.status):
        code = str(error.code)
    message = failure.message
    if shown := ", ".join(dict.fromkeys(filter(None, (kind, code)))):
        message += f" ({shown})"
    if words := (exchange.contract.suite_task and error.message) or cause:
        message = excerpt(f"{message}: {_ACCOUNT.sub('*', words)}", 240)
    return replace(failure, message=message, type=kind, code=code)


def _may_keep(name: str, exchange: Exchange) -> bool:
    """Whether it reads as an error's name, and takes no word from the request."""
    if not _IDENTIFIER.fullmatch(name) or redact(name) != name:
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    new = [word for word in words if not _ERROR_WORD.fullmatch(word)]
    if not new or new == words:
        return not new
    try:
        body = decoded(exchange.request_body, exchange.request_headers, exchange.compressed).decode(errors="replace")
    except OverLimit:
        return False
    sent = _ESCAPED_ASCII.sub(lambda code: chr(int(code[3]) if code[3] else int(code[1] or code[2], 16)), body)
    sent = unquote(sent).lower()
    return not any(word in sent for word in new)
