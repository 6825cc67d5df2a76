"""Which providers and models a run covers, and where their calls go."""

import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec

from msgspec.structs import replace

from pytest_inferock.core.errors import Refused, SettingsError, needs_extra
from pytest_inferock.core.names import Provider
from pytest_inferock.core.secrets import Secret, redact
from pytest_inferock.core.settings import Pin, Settings
from pytest_inferock.core.text import excerpt
from pytest_inferock.providers.access import USUAL_KEYS, Access, access_of, request_headers, typed_value
from pytest_inferock.providers.catalog import for_model, pin_for
from pytest_inferock.providers.registry import BRANCHES, PROVIDERS, TITLES, Entry, entry_of, in_order, named, registry
from pytest_inferock.providers.routes import is_official
from pytest_inferock.records.run import Planned
from pytest_inferock.suite.errors import NoKey, PricingUnknown
from pytest_inferock.suite.plan.model import Choices, ProviderPlan

_MODEL_ID = re.compile(r"[\w.:/@+~-]{1,200}", re.ASCII)


def parse_providers(text: str, settings: Settings) -> tuple[Provider, ...]:
    """As typed after --providers. The order of typing makes no difference."""
    entries = registry(settings)
    chosen = {named(word, entries, "--providers") for word in re.findall(r"[^,;\s]+", text)}
    if not chosen:
        raise SettingsError(f"--providers is empty. Name one or more of: {', '.join(entries)}.")
    return tuple(sorted(chosen, key=in_order))


def parse_models(typed: Iterable[str], settings: Settings) -> dict[Provider, str]:
    """Each as typed after --model."""
    models: dict[Provider, str] = {}
    for text in typed:
        name, _, model = (part.strip() for part in text.partition(":"))
        if not model:
            example = entry_of(PROVIDERS[0])
            raise SettingsError(
                f"--model needs PROVIDER:ID, such as {example.id}:{example.model}; got '{excerpt(text, 80)}'."
            )
        provider = named(name, registry(settings), "--model")
        if models.setdefault(provider, model) != model:
            raise SettingsError(f"--model names two models for {provider}. A run takes one: make a run for each.")
    return models


def accesses_in_scope(choices: Choices, settings: Settings, environ: Mapping[str, str]) -> list[Access]:
    known = registry(settings)
    entries = [known[provider] for provider in sorted(choices.providers or PROVIDERS, key=in_order)]
    entries = [for_model(entry, _chosen_model(entry, choices, settings)) for entry in entries]
    if choices.offline:
        return list(map(_simulated_access, entries))
    accesses = [access_of(entry, environ, entry.wires[0]) for entry in entries]
    if choices.providers:
        if no_url := next((access for access in accesses if not access.base_url), None):
            raise SettingsError(f"{no_url.entry.title} has no single address. Set {no_url.address_variable}.")
        if not choices.estimate_only:
            _require_keys(accesses)
        return accesses
    if with_keys := [access for access in accesses if access.key]:
        return with_keys
    problem = " ".join(left_out_keys(choices, settings, environ)) or "No provider key is set."
    raise NoKey(
        f"{problem} For a usual provider, set one of {', '.join(access.key_variable for access in accesses)}. "
        "Without a key, `pytest --inferock-offline` runs on simulated providers, and "
        "`pytest --inferock-estimate --inferock-providers openai` shows a price."
    )


def left_out_keys(choices: Choices, settings: Settings, environ: Mapping[str, str]) -> list[str]:
    """A notice for each provider that has a key, but runs only when it is named."""
    entries = () if choices.providers or choices.offline else registry(settings).values()
    found = {
        entry.id: None
        for entry in (*entries, *(BRANCHES if entries else ()))
        if not entry.by_default
        and any(typed_value(environ, name) for name in {*entry.key_variables, *entry.shared_credentials} - USUAL_KEYS)
    }
    return [f"A key for {TITLES[each]} was found, but it runs only with --providers {each}." for each in found]


def _chosen_model(entry: Entry, choices: Choices, settings: Settings) -> str:
    return (choices.models.get(entry.id) or settings.models.get(entry.id) or entry.model or "").strip()


def model_of(entry: Entry, choices: Choices, settings: Settings) -> str:
    model = _chosen_model(entry, choices, settings)
    if not model:
        raise SettingsError(f"{entry.title} has no default model. Name one with --model {entry.id}:ID.")
    if not _MODEL_ID.fullmatch(model):
        example = f", such as {entry.model}" if entry.model not in (None, model) else ""
        raise SettingsError(f"'{excerpt(model, 80)}' is not a model id. Write it as {entry.title}'s API does{example}.")
    return model


def pin_of(provider: Provider, model: str, settings: Settings) -> Pin | None:
    if not entry_of(provider).router:
        return None
    if pin := pin_for(model, settings):
        return pin
    raise PricingUnknown(
        f"{TITLES[provider]}'s price for {model} depends on the host that serves it, and none is pinned. Take a "
        "host and its dollars per million tokens from the model's page there, and add to pyproject.toml:\n"
        f'  [tool.inferock.pins."{model}"]\n  host = "HOST"\n  max_input = DOLLARS\n  max_output = DOLLARS'
    )


def is_own_host(planned: Planned) -> bool:
    """Whether the calls go to the provider itself, in any of its regions."""
    return planned.base_url is None or is_official(planned.provider, planned.base_url)


def access_for(part: ProviderPlan, offline: bool, environ: Mapping[str, str]) -> Access:
    """The key for an accepted plan, in whichever process sends it. Calls go only where the user consented."""
    if offline:
        return _simulated_access(part.entry)
    access = access_of(part.entry, environ)
    _require_keys([access])
    accepted, here = part.base_url or entry_of(part.provider).base_url, redact(access.base_url)
    if here != accepted:
        raise Refused(
            f"This process would send {TITLES[part.provider]} calls to {here}, but {accepted} was "
            f"accepted. Give {part.entry.base_url_variable} the same value on every worker."
        )
    return access


def _simulated_access(entry: Entry) -> Access:
    access = access_of(entry, {}, entry.wires[0])
    base_url = access.base_url or "https://simulated.invalid"
    return replace(access, base_url=base_url, key=Secret("none"), project="simulated", signer=None)


def _require_keys(accesses: list[Access]) -> None:
    if keyless := [access for access in accesses if not access.has_credentials]:
        raise NoKey(
            f"No key for {' or '.join(TITLES[access.provider] for access in keyless)}. "
            f"Set {' and '.join(access.key_variable for access in keyless)}, or name other --providers."
        )
    for access in accesses:
        if access.entry.signs_as and not find_spec("botocore"):
            raise SettingsError(needs_extra(access.entry.title, "bedrock"))
        # Whatever stops a signature should be heard before the run, not from each of its calls.
        request_headers(access, "POST", access.base_url, {}, b"")
