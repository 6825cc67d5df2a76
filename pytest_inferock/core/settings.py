"""The [tool.inferock] table of pyproject.toml. The comment above a field is its text in docs/settings.md."""

import re
import tomllib
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.labels import fields_problem
from pytest_inferock.core.money import MILLION
from pytest_inferock.core.names import Provider, SuiteWire
from pytest_inferock.core.text import excerpt
from pytest_inferock.core.validation import WrongValue, sentence_of, validated

_LONGEST_MS = 10**9
Milliseconds = Annotated[int, Meta(ge=0, le=_LONGEST_MS)]
DEFAULT_HOURLY_RATE_USD = Decimal(92)
# A provider's id starts its path on the proxy, beside these paths of the proxy and the dashboard.
RESERVED_IDS = ("assumptions", "calls", "connect", "costs", "health", "invoices", "runs", "static", "test")
_PROVIDER_ID = re.compile(r"[a-z][a-z0-9_-]{0,39}")
# Some keys would pass for a name, but they have small letters or a long unbroken run.
_VARIABLE = re.compile(r"(?!.*[A-Z0-9]{20})[A-Z_][A-Z0-9_]*")


class _Table:
    """Tables are plain dataclasses, so that pydantic can check them and msgspec can store them."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Decimal) and not (value.is_finite() and 0 <= value <= MILLION):
                raise WrongValue("must be from 0 to a million", name)
            if isinstance(value, int) and not 0 <= value <= _LONGEST_MS:
                raise WrongValue("must be from 0 to a billion", name)


@dataclass(frozen=True)
class UserPrice(_Table):
    """Dollars per million tokens. A cache rate that is left out is the input rate."""

    # Dollars per million uncached input tokens.
    input: Decimal
    # Dollars per million output tokens.
    output: Decimal
    # The price of input read from a cache.
    cache_read: Decimal | None = None
    # The price of input written to a cache.
    cache_write: Decimal | None = None
    # The same, for a one-hour cache.
    cache_write_1h: Decimal | None = None


@dataclass(frozen=True)
class Pin(_Table):
    """The OpenRouter host for a model, and the most it may charge per million tokens."""

    # The host that OpenRouter must use.
    host: str
    # The most it may charge per million input tokens.
    max_input: Decimal
    # The same, for output.
    max_output: Decimal
    # The quantizations to accept, such as "fp8".
    quantizations: tuple[str, ...] = ()


@dataclass(frozen=True)
class UserProvider(_Table):
    """A provider of the user's own, or changes to a built-in one."""

    # The URL that you would give an SDK.
    base_url: str | None = None
    # The variable that holds its key, if that is not ID_API_KEY.
    key_variable: str | None = None
    # The API format that the suite sends, if that is not openai_chat.
    wire: SuiteWire | None = None
    # The model that the suite runs.
    model: str | None = None

    def __post_init__(self) -> None:
        if self.key_variable is not None and not _VARIABLE.fullmatch(self.key_variable):
            raise WrongValue(
                "must be a variable's name in capitals, such as ACME_API_KEY, never the key", "key_variable"
            )
        if self.base_url is not None and (problem := url_problem(self.base_url)):
            raise WrongValue(problem, "base_url")


@dataclass(frozen=True)
class Thresholds(_Table):
    """The Standard's acceptable wait: a start allowance by segment, plus a pace."""

    # How long a call may take, before the allowance for its output.
    interactive_ms: Milliseconds = 10_000
    # The same, for a reasoning call.
    interactive_reasoning_ms: Milliseconds = 500_000
    # The same, for a batch call.
    batch_ms: Milliseconds = 3_600_000
    # The same, for a reasoning call in a batch.
    batch_reasoning_ms: Milliseconds = 3_600_000
    # The allowance for each output token.
    ms_per_output_token: Milliseconds = 23

    def acceptable_ms(self, segment: str, output_tokens: int = 0) -> int:
        start_ms: int = getattr(self, f"{segment}_ms")
        return start_ms + output_tokens * self.ms_per_output_token


@dataclass(frozen=True)
class Assumptions(_Table):
    """What the time ledger takes as given. Each run records its own."""

    # What an hour of lost time is worth to you.
    hourly_rate_usd: Decimal = DEFAULT_HOURLY_RATE_USD
    thresholds: Thresholds = Thresholds()
    # For each provider, the contract under which it credits lost time.
    credit_basis: dict[Provider, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings(Assumptions):
    providers: dict[Provider, UserProvider] = field(default_factory=dict)
    # For each provider, the model that the suite runs.
    models: dict[Provider, str] = field(default_factory=dict)
    # By model id, or by "provider:id" where one id has two prices.
    prices: dict[str, UserPrice] = field(default_factory=dict)
    pins: dict[str, Pin] = field(default_factory=dict)
    # For each base URL, such as a gateway's, the provider that bills its calls.
    hosts: dict[str, Provider] = field(default_factory=dict)
    # The folder of your token and drift baselines.
    baselines: str = "baselines"
    # Let evidence quote a few words of a reply or an error. They are then stored and printed.
    excerpts: bool = False
    # Count an empty or refused reply as a loss, because your prompts always want an answer.
    expect_replies: bool = False
    # Request fields that become labels, such as "metadata.team". Their values are stored.
    label_fields: tuple[str, ...] = ()
    # Dotted class names of native httpx transports, which watch mode would otherwise take for mocks.
    real_transports: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for provider in (*self.models, *self.hosts.values(), *self.credit_basis):
            if provider != provider.lower():
                name = excerpt(provider, 40)
                raise WrongValue(f"is no provider's id, since ids are lower case. Write '{name.lower()}'", name)
        for provider in self.providers:
            if not _PROVIDER_ID.fullmatch(provider):
                raise WrongValue(
                    "needs an id like acme: up to 40 of a-z, 0-9, - and _, a letter first", "providers", provider
                )
            if provider in RESERVED_IDS:
                raise WrongValue("needs another id, since `inferock serve` uses that path", "providers", provider)
        if problem := fields_problem(self.label_fields):
            raise WrongValue(problem, "label_fields")
        if not all(re.fullmatch(r"\w+(\.\w+)+", name) for name in self.real_transports):
            raise WrongValue("must hold dotted class names, such as package.module.Transport", "real_transports")

    @property
    def assumptions(self) -> Assumptions:
        return Assumptions(self.hourly_rate_usd, self.thresholds, self.credit_basis)


def is_http_url(typed: str) -> bool:
    try:
        url = urlsplit(typed)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def url_problem(typed: str) -> str | None:
    """Why this is no base URL. It is never quoted, since it may hold a password."""
    if not is_http_url(typed) or not typed.isprintable() or " " in typed:
        return "must be a URL that starts with http:// or https://"
    url = urlsplit(typed)
    if "@" in url.netloc or url.query or url.fragment:
        return "holds a password or a query, which would show on receipts. Remove it"
    return None


def load_settings(start: Path | None = None) -> Settings:
    """Read the nearest pyproject.toml, from the working directory up. `baselines` becomes an absolute path."""
    start = (start or Path.cwd()).absolute()
    root = next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), None)
    settings = _read(root / "pyproject.toml") if root else Settings()
    return replace(settings, baselines=str((root or start) / settings.baselines))


def _read(path: Path) -> Settings:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"Cannot read {path}: {error}. It must be TOML, saved as UTF-8.") from None
    tool = document.get("tool")
    table = tool.get("inferock", {}) if isinstance(tool, dict) else {}
    try:
        return Settings() if table == {} else validated(Settings, table)
    except ValueError as error:
        raise SettingsError(f"[tool.inferock] in {path}: {sentence_of(error)}") from None
