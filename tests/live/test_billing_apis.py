"""What `inferock reconcile --fetch` assumes of each billing API, over the last seven days. These cost nothing."""

from datetime import UTC, datetime, time

import pytest

from tests.live.differences import expect

pytestmark = pytest.mark.live


def test_the_billing_routes_answer(fetched):
    """The routes take our key, headers, grouping and paging."""

    def compare(fetched):
        return not fetched.result and ("every page of usage and costs", fetched.said)

    expect([fetched], compare, needs="an admin key")


def test_every_billing_row_is_read(fetched):
    """We can read every row, including OpenAI's `line_item` for the kinds of work that your account did."""

    def compare(fetched):
        odd = [note for note in fetched.result.notes if note.startswith("Set aside")]
        return odd and ("no row set aside", " ".join(odd))

    expect([fetched] if fetched.rows else [], compare, needs="usage in the last seven days")


def test_days_are_utc(fetched):
    """A day starts at midnight UTC."""

    def compare(start):
        moment = datetime.fromtimestamp(start, UTC) if isinstance(start, int) else datetime.fromisoformat(start)
        in_utc = moment.astimezone(UTC) if moment.tzinfo else moment
        return in_utc.time() != time() and ("a day that starts at 00:00 UTC", f"{in_utc:%H:%M} UTC")

    starts = {row[name] for row in fetched.rows for name in ("start_time", "starting_at") if name in row}
    expect(sorted(starts), compare, needs="days with a starting time, which OpenRouter's lack")


def test_billed_rates_are_the_price_tables(fetched):
    """Billed dollars agree with the price table."""
    lines = (
        {f"{line.model} on {line.day}, {line.verdict}": line for line in fetched.result.lines} if fetched.rows else {}
    )

    def compare(name):
        line = lines[name]
        listed = line.rates.standard_usd if line.rates else line.expected_usd
        return line.verdict in ("overcharged", "undercharged") and (f"${listed}", f"${line.billed_usd}: {line.reason}")

    checked = [name for name, line in lines.items() if line.is_checked]
    expect(checked, compare, needs="a final day's usage of a model that has a price")


def test_a_final_day_holds_the_recorded_tokens(fetched):
    """A day that we take as final holds the recorded tokens. Run it just after 04:00 UTC to test the lag."""

    def compare(day):
        recorded = fetched.recorded_tokens[day]
        billed = sum(line.billed_tokens for line in fetched.result.lines if line.day == day)
        # More is no difference: other traffic may share the account.
        return billed < recorded and (f"at least the {recorded:,} tokens recorded here", f"{billed:,}")

    expect(fetched.recorded_tokens, compare, needs="calls recorded in this home on a final day, a day or two ago")
