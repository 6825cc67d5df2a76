"""The form of Run test: what it chooses, and the address that keeps those choices."""

from dataclasses import dataclass
from urllib.parse import urlencode

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.money import parse_usd
from pytest_inferock.core.settings import Settings
from pytest_inferock.dashboard.rendering import Form, parsed
from pytest_inferock.providers.registry import registry
from pytest_inferock.suite.plan.model import Choices, Generator


@dataclass(frozen=True)
class _Options:
    """The form's fields that are not a provider's."""

    offline: bool = False
    cap: str = ""
    generator: Generator = "built-in"
    record_baseline: bool = False


def choices_of(form: Form, settings: Settings) -> Choices:
    options = parsed(_Options, form)
    if options.offline:
        return Choices(offline=True)
    chosen = [provider for provider in registry(settings) if form.get(f"use_{provider}")]
    if not chosen:
        raise SettingsError("No provider is chosen. Tick at least one.")
    return Choices(
        providers=tuple(chosen),
        models={provider: model for provider in chosen if (model := form.get(f"model_{provider}"))},
        cap_usd=parse_usd(options.cap, "The spend cap") if options.cap else None,
        generator=options.generator,
        record_baseline=options.record_baseline,
    )


def without_consent(form: Form) -> Form:
    """Consent is never carried over from an earlier page."""
    return {name: value for name, value in form.items() if value and name not in ("hash", "install_hash")}


def estimate_url(form: Form) -> str:
    return f"/test/estimate?{urlencode(without_consent(form))}"
