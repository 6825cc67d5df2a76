"""A claim as a letter in Markdown, for one provider's billing support."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path

from pytest_inferock.core.errors import StoreError
from pytest_inferock.core.files import write_file
from pytest_inferock.core.money import ZERO, exact_usd
from pytest_inferock.core.text import count
from pytest_inferock.ledger.model import STANDARD_VERSION
from pytest_inferock.providers.registry import TITLES
from pytest_inferock.reconcile.claim import (
    CREDITED,
    OVERCHARGE,
    TOO_SMALL,
    Claim,
    Findings,
    Item,
    asked_usd,
    letter_path,
    utc_time,
)
from pytest_inferock.reconcile.judging.judge import PERCENT
from pytest_inferock.reconcile.model import CLASS_TITLES, ClassFigures, Line
from pytest_inferock.report.markdown import bullets, escape, table

UNKNOWN = "–"
CLASS_HEADER = ("Token class", "Tokens billed", "Tokens recorded", "Billed", "Expected")
_HEADING = "# Billing claim to "
_REPLACED = "> **REPLACED. Do not send this letter"
_BY_RULE = "Under your own prices and rules"
_BY_STANDARD = "Under the Inferock Standard only"
_DAYS_SHOWN = 31
_DAYS_IN_DETAIL = 5


def render(claim: Claim) -> str:
    return "\n\n".join(_blocks(claim)) + "\n"


def heading(claim: Claim) -> str:
    asked = asked_usd(claim.usd)
    return f"{_HEADING}{escape(TITLES[claim.provider])}: {exact_usd(asked) if asked else 'under $0.01'}"


def marked_replaced(letter: str, later: list[str], command: str | None) -> str:
    """`command` drafts what still stands. With none, that is the command that wrote the letter."""
    step = f"`{command}`" if command else "the same `inferock claim` command again"
    notice = (
        f"{_REPLACED} or the files beside it.** Another reconciliation corrected, credited or took the place of "
        f"some or all of its charges ({', '.join(later)}). For what still stands, run {step}."
    )
    body = letter.partition("\n\n")[2] if letter.startswith(_REPLACED) else letter
    return f"{notice}\n\n{body}"


def write_letters(folder: Path, claims: Iterable[Claim]) -> list[Path]:
    """They replace any that the folder holds, since those may have been corrected."""
    letters = {letter_path(folder, claim.provider): render(claim) for claim in claims}
    try:
        for path in set(folder.glob("claim-*.md")) - letters.keys():
            if path.read_bytes().startswith((_HEADING.encode(), _REPLACED.encode())):
                path.unlink()
                path.with_suffix(".csv").unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot remove an old letter in {folder}: {error.strerror}. Name another folder.") from None
    for path, letter in letters.items():
        write_file(path, letter.encode())
    return list(letters)


def _blocks(claim: Claim) -> Iterator[str]:
    yield heading(claim)
    if asked := asked_usd(claim.usd):
        rounded = ", which is their total rounded down to whole cents" * (asked != claim.usd)
        yield (
            f"We ask you to review the charges below, for {escape(claim.scope)}, and to credit "
            f"**{exact_usd(asked)}**{rounded}. This is a request: no credit has been agreed. Please disregard any "
            "item that we have claimed before or you have credited. Each is named by its ids, or by its day and model."
        )
    else:
        yield f"**{TOO_SMALL}** It is a record of the charges below, for {escape(claim.scope)}."
    parts = [(_BY_RULE, claim.by_rule_usd), (_BY_STANDARD, claim.by_standard_usd), ("Total", claim.usd)]
    yield table(("Basis", "Amount (USD)"), ((title, exact_usd(usd)) for title, usd in parts if usd))
    if claim.by_rule_usd or claim.credited_usd:
        yield f"## {_BY_RULE}: {exact_usd(claim.by_rule_usd)}"
        yield "As we read your prices and billing rules, these amounts should not have been charged."
        yield from _lines(claim)
        yield from _kinds(claim, by_rule=True)
        yield from _credits(claim)
    if claim.by_standard_usd:
        yield f"## {_BY_STANDARD}: {exact_usd(claim.by_standard_usd)}"
        yield (
            f"We cite no rule of yours for these. The Inferock Standard ({STANDARD_VERSION}), which does not bind "
            "you, counts them as paid for and not delivered. We ask you to consider a credit."
        )
        yield from _kinds(claim, by_rule=False)
    yield "## Notes"
    yield bullets(_notes(claim))


def _lines(claim: Claim) -> Iterator[str]:
    if not claim.lines:
        return
    lines = sorted(claim.lines, key=lambda line: (-line.excess_usd, line.day))
    yield f"### {OVERCHARGE}, by day: {exact_usd(claim.lines_usd)}"
    header = (f"Day ({lines[0].zone})", "Model", "Billed", "Due at most", "Overcharge")
    rows = list(map(_line_cells, sorted(lines[:_DAYS_SHOWN], key=lambda line: line.day)))
    if rest := lines[_DAYS_SHOWN:]:
        usd = sum((line.excess_usd for line in rest), ZERO)
        rows.append((f"{len(rest):,} more", UNKNOWN, UNKNOWN, UNKNOWN, exact_usd(usd)))
    yield table(header, rows)
    for line in lines[:_DAYS_IN_DETAIL]:
        yield escape(f"{line.model} on {line.day}: {line.reason}")
        if line.rates:
            yield bullets([*line.rates.arithmetic, f"The rates are from {line.rates.source}."])
        elif any(row.differs for row in line.classes):
            yield table(CLASS_HEADER, map(class_cells, line.classes))
    if claim.calls_of_lines.items:
        yield "These calls are in those amounts."
        yield from _calls(claim.calls_of_lines)


def _credits(claim: Claim) -> Iterator[str]:
    if credits := [(str(line.day), line.model, exact_usd(usd)) for line in claim.lines if (usd := line.credited_usd)]:
        yield f"### {CREDITED}: less {exact_usd(claim.credited_usd)}"
        yield "Your export lists credits on these days or later. They may be refunds, so we have taken them off."
        yield table(("Day of the overcharge", "Model", "Taken off"), credits[:_DAYS_SHOWN])


def _kinds(claim: Claim, *, by_rule: bool) -> Iterator[str]:
    for (is_by_rule, title), found in sorted(claim.findings.items(), key=lambda pair: -pair[1].usd):
        if is_by_rule == by_rule:
            yield f"### {title}: {count(found.items, 'call')}, {exact_usd(found.usd)}"
            yield from _calls(found)


def _calls(found: Findings) -> Iterator[str]:
    if found.rules:
        yield bullets(f"Rule: {rule.rstrip('.')}." for rule in found.rules)
    header = ("Request id", "Response id", "Time (UTC)", "Model", "Claimed", "What happened", "Arithmetic")
    yield table(header, map(_item_cells, found.largest))
    if found.items > len(found.largest):
        yield f"These are the largest {len(found.largest)} of {found.items:,}."


def _notes(claim: Claim) -> Iterator[str]:
    if claim.listing:
        yield f"{claim.listing} lists every item, with its evidence and arithmetic."
    if claim.findings:
        yield "No call is claimed for more than it cost. A cost is your stated charge, or else usage times the rates."
    if claim.via_other_hosts:
        yield "Some calls went through another host, such as a gateway, which the list names."
    if claim.lines:
        yield (
            f"An overcharge is claimed only if it is over {PERCENT} above what was due, after allowing for the "
            "export's rounding, or is for a call that should be free."
        )
    yield from list(claim.sources)[:_DAYS_SHOWN]


def _line_cells(line: Line) -> tuple[str, ...]:
    due = line.rates.most_usd if line.rates else (line.expected_usd or ZERO) + line.unseen_usd
    return str(line.day), line.model, *map(dollars, (line.billed_usd, due, line.excess_usd))


def _item_cells(item: Item) -> tuple[str, ...]:
    call = item.call
    known = (call.request_id, call.response_id, utc_time(call.started_at), call.model)
    return *(cell or UNKNOWN for cell in known), exact_usd(item.usd), item.evidence, item.arithmetic


def dollars(amount: Decimal | None, spell: Callable[[Decimal], str] = exact_usd) -> str:
    return UNKNOWN if amount is None else spell(amount)


def class_cells(row: ClassFigures, spell: Callable[[Decimal], str] = exact_usd) -> tuple[str, ...]:
    title = CLASS_TITLES[row.token_class] + (" (differs)" if row.differs else "")
    tokens = (UNKNOWN if number is None else f"{number:,}" for number in (row.billed_tokens, row.recorded_tokens))
    return title, *tokens, dollars(row.billed_usd, spell), dollars(row.expected_usd, spell)
