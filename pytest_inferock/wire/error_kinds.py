"""What kind of failure an error's status, names and words describe."""

import re

from pytest_inferock.records.call import Failure
from pytest_inferock.records.signal import Liability
from pytest_inferock.wire.error_body import LONGEST_MESSAGE, Upstream, WireError, is_status

_NO_CREDIT_NAMES = re.compile(
    r"insufficient_(quota|credits|funds)|credit_balance|billing_|payment_required|(spend|usage|budget)_limit"
)
# Where a provider has no code for it: Anthropic's 400, Gemini's 429 and OpenRouter's 403.
_NO_CREDIT_WORDS = re.compile(
    r"credit balance is too low|specified (workspace )?api usage limits|credits are depleted|spend(ing)? cap"
    r"|key limit exceeded"
)
_BAD_KEY_NAMES = re.compile(r"api_key_invalid|invalid_api_key|authenticat")
_NO_CAPACITY = re.compile(r"resource[ _]unavailable|capacity_exhausted")
# OpenRouter's 402 while other calls hold the balance. It clears by itself.
_BUDGET_IN_FLIGHT = "in_flight_budget_exhausted"
# An error with any other name is the provider's.
_STATUS_BY_NAME = (
    (re.compile(r"overloaded|server_error|^api_error|unavailable|^internal"), 500),
    (re.compile(r"timeout|deadline"), 504),
    (re.compile(r"rate_limit|ramp_limit|slow_down|resource_exhausted|too_many_requests"), 429),
    (re.compile(r"permission"), 403),
    (re.compile(r"invalid|unsupported|image|not_found|too_l(arge|ong)|_exceeded|mismatch|policy|precondition"), 400),
)
# Bedrock's exceptions, by the status that means the same elsewhere. It sends a model's own failure as a 4xx.
BEDROCK_EXCEPTIONS = {
    "validationexception": 400,
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "modelnotreadyexception": 408,
    "modeltimeoutexception": 504,
    "modelerrorexception": 500,
    "modelstreamerrorexception": 500,
    "internalserverexception": 500,
    "serviceunavailableexception": 503,
}


def status_of(error: WireError) -> int:
    """The status that an error inside a reply would have had on its own."""
    if is_status(error.code) and (stated := int(str(error.code))) >= 400:
        return stated
    names = [name.lower() for name in error.names]
    return next((code for name in names for pattern, code in _STATUS_BY_NAME if pattern.search(name)), 500)


def classify(status: int, error: WireError, message: str) -> Failure:
    """As if the provider itself had said it."""
    names = " ".join(error.names).lower()
    words = (error.message or "")[:LONGEST_MESSAGE].lower()
    upstream = error.metadata or Upstream()
    if meant := BEDROCK_EXCEPTIONS.get((error.type or "").lower()):
        # A model that turned the request down has not failed.
        status = error.code if error.code in (400, 413, 422, 429) and isinstance(error.code, int) else meant

    if _BUDGET_IN_FLIGHT in names:
        return Failure("customer", "rate_limit", message)
    if status == 402 or _NO_CREDIT_NAMES.search(names) or _out_for_the_day(error):
        return Failure("customer", "no_credit", message)
    if status < 500 and _NO_CREDIT_WORDS.search(words):
        return Failure("customer", "no_credit", message)
    if status == 401 or _BAD_KEY_NAMES.search(names) or (status == 403 and not upstream.reasons):
        return Failure("customer", "bad_key", message)
    if status == 429:
        if upstream.provider_code or _NO_CAPACITY.search(f"{names} {words}"):
            return Failure("provider", "rate_limit", message)
        # An upstream's limit with no code may be a free model's shared one, or that of the caller's own key.
        return Failure("unknown" if upstream.provider_name else "customer", "rate_limit", message)
    if status == 408:
        return Failure("unknown", "timeout", message)
    if status >= 500:
        # OpenRouter says this both of a pin that no host can meet and of a pinned host that is down.
        owner: Liability = "unknown" if "routing requirements" in words else "provider"
        return Failure(owner, "timeout" if status == 504 else "server", message)
    return Failure("customer" if status >= 400 else "unknown", "bad_request", message)


def _out_for_the_day(error: WireError) -> bool:
    return any("PerDay" in (quota.quota_id or "") for detail in error.all_details for quota in detail.violations or ())
