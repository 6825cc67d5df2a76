"""Invoices: the stored reconciliations, and each one's claim to read and download."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from aiohttp import web
from markdown_it import MarkdownIt
from msgspec.structs import replace

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.money import usd_column
from pytest_inferock.core.names import Provider
from pytest_inferock.dashboard.readers import Readers
from pytest_inferock.dashboard.rendering import page, saved_as
from pytest_inferock.reconcile import summary
from pytest_inferock.reconcile.claim import TOO_SMALL, asked_usd, letter_path, standing_command
from pytest_inferock.reconcile.model import VERDICT_TITLES, Reconciliation, stored_reconciliations
from pytest_inferock.reconcile.results import stored_letter, stored_listing
from pytest_inferock.store.store import Store

_RESULTS_SHOWN = 10
_LINES_SHOWN = 50
# A letter quotes an export, whose text must not become markup or a link.
_MARKDOWN = MarkdownIt("zero").enable(["heading", "list", "table", "emphasis", "escape", "entity", "backticks"])


@dataclass(frozen=True)
class _Claim:
    result_id: str
    provider: Provider
    letter: str
    # None once the report's folder has lost it.
    listing: Path | None
    is_worth_sending: bool

    @property
    def letter_name(self) -> str:
        return letter_path(Path(), self.provider).name


@dataclass(frozen=True)
class _Shown:
    # With only the lines to show. The rest is said of them all.
    result: Reconciliation
    lines: int
    headline: str
    coverage: list[str]
    replaced_by: list[str]
    claims: list[_Claim]
    # It drafts what is still overcharged, of a letter that was partly replaced or credited.
    standing_command: str | None

    @property
    def writer(self) -> Callable[[Decimal], str]:
        """One precision for the three columns, since a reader subtracts across them."""
        return usd_column(
            amount
            for line in self.result.lines
            for amount in (
                line.billed_usd,
                line.rates.most_usd if line.rates else line.expected_usd,
                line.overcharge_usd,
            )
        )


async def listing(readers: Readers, _: web.Request) -> web.Response:
    results, stored = await readers.slow(_latest)
    return page(
        "invoices", results=results, stored=stored, verdicts=VERDICT_TITLES, too_small=TOO_SMALL, home=readers.home.path
    )


async def letter(readers: Readers, request: web.Request) -> web.Response:
    claim = await readers.slow(_claim, request.match_info["result"], request.match_info["provider"])
    return page("claim", claim=claim, home=readers.home.path, letter=_MARKDOWN.render(claim.letter))


async def download(readers: Readers, request: web.Request) -> web.StreamResponse:
    claim = await readers.slow(_claim, request.match_info["result"], request.match_info["provider"])
    if request.match_info["kind"] == "md":
        return web.Response(text=claim.letter, content_type="text/markdown", headers=saved_as(claim.letter_name))
    if claim.listing is None:
        raise InputError("That claim's CSV is no longer in its folder. Run `inferock reconcile` on the export again.")
    return web.FileResponse(claim.listing, headers=saved_as(claim.listing.name))


def _latest(store: Store) -> tuple[list[_Shown], int]:
    results = stored_reconciliations(store)
    return [_shown(store, result) for result in results[:_RESULTS_SHOWN]], len(results)


def _shown(store: Store, result: Reconciliation) -> _Shown:
    claims = _claims(store, result)
    not_offered = result.claimed_usd.keys() - {claim.provider for claim in claims}
    return _Shown(
        replace(result, lines=result.lines[:_LINES_SHOWN]),
        len(result.lines),
        summary.headline(result),
        list(summary.coverage(result)),
        result.replaced_by,
        claims,
        standing_command(result.id) if not_offered else None,
    )


def _claims(store: Store, result: Reconciliation) -> list[_Claim]:
    """A letter with any replaced or since credited line must not be sent."""
    overcharged = [line for line in result.lines if line.verdict == "overcharged"]
    outdated = {line.provider for line in overcharged if line.replaced_by or line.credited_by}
    providers = {line.provider for line in overcharged} - outdated
    letters = ((provider, stored_letter(store, result, provider)) for provider in sorted(providers))
    worth_sending = {name for name, amount in result.claimed_usd.items() if asked_usd(amount)}
    return [
        _Claim(result.id, name, text, stored_listing(store, result, name, text), name in worth_sending)
        for name, text in letters
        if text
    ]


def _claim(store: Store, result_id: str, provider: Provider) -> _Claim:
    results = (result for result in stored_reconciliations(store) if result.id == result_id)
    for claim in (claim for result in results for claim in _claims(store, result) if claim.provider == provider):
        return claim
    raise InputError("There is no such claim, or a later export replaced it. Those that stand are under Invoices.")
