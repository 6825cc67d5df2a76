"""What a detector is given, and where it writes what it finds."""

from msgspec import Struct, field

from pytest_inferock.core.hashing import Hasher
from pytest_inferock.core.names import Family
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.tokens.counting import Tokenizers
from pytest_inferock.providers.catalog import family_of
from pytest_inferock.providers.registry import entry_of
from pytest_inferock.records.call import Call
from pytest_inferock.records.exchange import Exchange
from pytest_inferock.records.reply import Choice, Reply
from pytest_inferock.records.request import Request
from pytest_inferock.records.signal import Signal
from pytest_inferock.records.surfaces import Check
from pytest_inferock.wire.contents import Contents


class Case(Struct, gc=False):
    exchange: Exchange
    request: Request
    reply: Reply
    # Priced, and not yet judged.
    call: Call
    tokenizers: Tokenizers
    settings: Settings
    hasher: Hasher
    # Of the request.
    contents: Contents
    checks: list[Check] = field(default_factory=list)
    signals: list[Signal] = field(default_factory=list)

    @property
    def is_strict(self) -> bool:
        return self.exchange.contract.suite_task or entry_of(self.call.provider).strict

    @property
    def family(self) -> Family:
        return family_of(self.call.provider, self.call.model)


def has_text(choice: Choice) -> bool:
    return bool(choice.text) and not choice.text.isspace()


def has_content(choice: Choice) -> bool:
    return has_text(choice) or bool(choice.tool_calls) or choice.media or choice.builtin_tool_use or choice.opaque


def ended_freely(choice: Choice) -> bool:
    """The model stopped by itself. Any other ending explains whatever is wrong with the output."""
    return choice.finish in ("stop", "other", None)


def reply_is_due(case: Case) -> bool:
    """Silence cannot be the right answer. A prompt's wording is never read for this: it can ask in any language."""
    request, contract = case.request, case.exchange.contract
    demanded = request.wants_json or request.output_schema is not None or request.tool_choice == "required"
    return demanded or contract.suite_task or bool(contract.known_answer) or case.settings.expect_replies


def may_have_hit_a_stop_sequence(case: Case) -> bool:
    """Only Anthropic says when one matched. Elsewhere it looks like any other ending."""
    says_so = case.family == "claude" and case.call.route == "anthropic_messages"
    return bool(case.request.stop_sequences) and not says_so


def finished_text(case: Case) -> str | None:
    """The text of a reply that is one whole answer, and so can be held to a contract."""
    choice = case.reply.choices[0]
    return choice.text if ended_freely(choice) and has_text(choice) else None
