"""Exports as spreadsheets and people save them."""

import csv
import io
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_inferock.core.errors import InputError
from pytest_inferock.reconcile.exports.files import MAX_JSON_BYTES, MAX_LINE_CHARACTERS
from tests.support import exports
from tests.support.exports import NOON, priced_call

WRITERS = {
    exports.openai_usage_csv: "openai",
    exports.openai_costs_csv: "openai",
    exports.anthropic_usage_csv: "anthropic",
    exports.anthropic_costs_csv: "anthropic",
    exports.cloud_billing_csv: "gemini",
    exports.openrouter_csv: "openrouter",
}
HEADER = "usage_date_utc;model;token_type;cost_usd\n"


def resaved(text, cell=str, rows=list, **dialect):
    table = [[cell(value) for value in row] for row in csv.reader(io.StringIO(text))]
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(rows(table))
    return output.getvalue()


def numbers(spell):
    return lambda cell: spell(Decimal(cell.replace(",", ""))) if re.fullmatch(r"[\d,]{1,9}(\.\d+)?", cell) else cell


def dates(template):
    return lambda cell: re.sub(r"^(\d{4})-(\d\d)-(\d\d)T?", template + " ", cell).strip()


def german(number):
    return f"{number:,f}".translate(str.maketrans(",.", ".,"))


SAVED_AS = {
    "German Excel": lambda text: (
        "\ufeffsep=;\n" + resaved(text, lambda c: dates(r"\3.\2.\1")(numbers(german)(c)), delimiter=";")
    ),
    "tabs, American dates": lambda text: resaved(text, dates(r"\2/\3/\1"), delimiter="\t"),
    "British dates": lambda text: resaved(text, dates(r"\3/\2/\1")),
    "scientific": lambda text: resaved(text, numbers(lambda number: f"{number:E}")),
    "shouted and padded": lambda text: resaved(text, lambda cell: f" {cell.upper()} "),
    "columns reversed": lambda text: resaved(text, rows=lambda table: [row[::-1] for row in table]),
    "title, gaps and remarks": lambda text: resaved(
        text, rows=lambda t: [["December, all keys"], [], t[0], [""] * len(t[0]), *t[1:], t[0], ["Checked by Sam"]]
    ),
    "totals row": lambda text: resaved(text, rows=lambda t: [*t, ["Total", *["99"] * (len(t[0]) - 1)]]),
    "Windows code page": lambda text: text.replace("≤", "").encode("cp1252"),
}


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_a_resaved_export_gives_the_same_result(workspace, write):
    provider = WRITERS[write]
    calls = [priced_call(provider, 1_234, 5_000), priced_call(provider, 1_234_567, started_at=NOON - timedelta(12))]
    workspace.record(calls)
    text = write(calls)
    clean = workspace.reconcile(text).lines
    assert [(str(line.day), line.verdict) for line in clean] == [("2026-12-03", "matched"), ("2026-12-15", "matched")]
    for name, save in SAVED_AS.items():
        assert workspace.reconcile(save(text)).lines == clean, name


@pytest.mark.parametrize("day", ["46371", "15-Dec-26", "Dec 15, 2026", "20261215", "2026/12/15", "2026-12-15 13:00"])
def test_date_spellings(workspace, day):
    (line,) = workspace.reconcile(f"{HEADER}{day};m;output;1,5\n").lines
    assert (str(line.day), line.billed_usd) == ("2026-12-15", Decimal("1.5"))


@pytest.mark.parametrize("amount", ["$1,234.50", "1.234,50 $", "1\u00a0234,5", "1'234.5", "USD 1234.5", "1,2345E+03"])
def test_amount_spellings(workspace, amount):
    assert workspace.reconcile(f"{HEADER}2026-12-15;m;output;{amount}\n").totals.billed_usd == Decimal("1234.5")


@pytest.mark.parametrize("amount", ["-1.50", "($1.50)", "−1,50", "1.50-"])
def test_credit_spellings(workspace, amount):
    totals = workspace.reconcile(f"{HEADER}2026-12-15;m;output;{amount}\n").totals
    assert (totals.billed_usd, totals.credits_usd) == (0, Decimal("1.5"))


@pytest.mark.parametrize(("other", "total"), [("0,50", "1234.5"), ("0.50", "1.734")])
def test_the_rest_of_the_file_decides_an_ambiguous_number(workspace, other, total):
    export = f"{HEADER}2026-12-15;m;output;1.234\n2026-12-15;m;input;{other}\n"
    assert workspace.reconcile(export).totals.billed_usd == Decimal(total)


@pytest.mark.parametrize("shown", ["2", "1.7", "2E+00", "1.6500000000000001"])
def test_a_spreadsheets_own_rounding_is_no_overcharge(workspace, shown):
    calls = workspace.record([priced_call("anthropic", 0, output=330_000)])
    costs = f"{HEADER}2026-12-15;Claude Haiku 4.5;output;{shown}\n"
    assert workspace.reconcile(exports.anthropic_usage_csv(calls), costs).totals.lines == {"matched": 1}


def test_what_excel_does_to_times_is_survived(workspace):
    calls = workspace.record([priced_call("openai"), priced_call("openrouter")])
    openai = re.sub(r"\b1797\d{6}\b", "1.8E+09", exports.openai_costs_csv(calls[:1])) + "1797465600,1797552000,,,,,,,\n"
    openrouter = exports.openrouter_csv(calls[1:]).replace("2026-12-15 20:00:00.916", "00:00.9")
    assert [(str(line.day), line.verdict) for line in workspace.reconcile(openai, openrouter).lines] == [
        ("2026-12-15", "matched")
    ] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"Costs\n{HEADER}2026-12-15;m;output;1.234\n", "line 3: cost_usd '1.234' may mean 1.234 or 1234"),
        (f"{HEADER}01/02/2027;m;output;1,50\n", "line 2: usage_date_utc '01/02/2027' may start with the day or"),
        (f"{HEADER}Dec 15;m;output;1,50\n", "line 2: usage_date_utc 'Dec 15' is not a whole date"),
        (f"{HEADER};m;output;1,50\n", "line 2: usage_date_utc '' is not a whole date"),
        (f"{HEADER}2026-12-15;m;output;#####\n", "line 2: cost_usd '#####' is not a number"),
        (f"{HEADER}2026-12-15;m;output;€1,50\n", "line 2: cost_usd '€1,50' is not a number"),
        (f"{HEADER}2026-12-15;m;output;1e999\n", "is too large"),
        (f"{HEADER}2026-12-15;m;outp", "line 2 has no figures"),
        (f'{HEADER}2026-12-15;"m;output;1,50\n', "line 2: unexpected end of data"),
        ("usage_date_utc,cost_usd\n2026-12-15,1,50\n", "line 2: 3 cells under 2 columns"),
        ("usage_date_utc,cost_usd,Cost USD\n", "two columns are named cost_usd"),
        ("SKU description,Subtotal ($)\nx,1\n", "has no column date. In Reports, group by 'Date > SKU'"),
        ("start_time,input_tokens,output_tokens\n1797292800,1.5,2\n", "input_tokens '1.5' is not a count"),
        ("start_time,end_time,amount_value\n1797292800,1799292800,1\n", "not within one UTC day"),
        (HEADER.encode("utf-16"), "save it as 'CSV UTF-8'"),
        ("", "has no header of a known export"),
        ('{"data": [\n{"start_time": 1,}]}', "line 2: not JSON"),
        ('{"error": {"message": "no"}}', "holds the API's error"),
        ('{"data":' * 100_000, "nested too deeply"),
        (HEADER + "x" * MAX_LINE_CHARACTERS, "line 2: over the limit"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_what_cannot_be_read_for_sure_is_named(workspace, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        workspace.reconcile(content)


def test_a_missing_or_oversized_file_is_refused(workspace):
    with pytest.raises(InputError, match="Cannot read"):
        workspace.compare([workspace.folder / "absent.csv"])
    (path,) = workspace.save('{"data": []}')
    with path.open("r+b") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        workspace.compare([path])


_SAMPLES = [
    write([priced_call(provider, cache_read=900)]) for provider, ws in exports.STATEMENTS.values() for write in ws
]
_SAMPLES += [
    exports.openrouter_activity_csv([priced_call("openrouter")]),
    exports.anthropic_costs_by_model_csv([priced_call("anthropic")]),
    "date__day,model,total_usage,request_count\n2026-12-15,Other,0.05,1\n2026-12-16,GPT-6 Luna,1.5,2\n",
]
_JUNK = st.sampled_from(["", "-1", "1e-9999", "9" * 14, "9" * 30, "null", "[]", "{}", "true", '"', "0", "9999-12-31"])


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(_SAMPLES), st.integers(0, 10_000), _JUNK | st.text(max_size=8))
def test_a_damaged_export_is_read_or_refused_and_never_crashes(workspace, sample, place, junk):
    spots = list(re.finditer(r"[\w.:+-]+", sample))
    spot = spots[place % len(spots)]
    try:
        result = workspace.reconcile(sample[: spot.start()] + junk + sample[spot.end() :])
    except InputError as error:
        assert str(workspace.folder) in str(error)  # noqa: PT017
    else:
        # A damaged number can read as a wrong rate, but nothing here is a recorded call.
        assert all(line.rates for line in result.lines if line.overcharge_usd)


def test_a_row_that_ends_early_has_empty_cells(workspace):
    whole = exports.cloud_billing_csv(workspace.record([priced_call("gemini")]))
    *rows, last = whole.splitlines()
    cells = next(csv.reader([last]))
    kept = next(csv.reader(rows)).index("Usage unit") + 1
    short = ",".join(f'"{cell}"' for cell in cells[:kept])

    def outcome(row):
        try:
            return workspace.reconcile("\n".join([*rows, row])).totals
        except InputError as error:
            return str(error).partition(", line")[2]

    assert outcome(short) == outcome(short + "," * (len(cells) - kept))


def test_half_a_character_in_a_name_is_no_crash(workspace):
    export = exports.anthropic_usage_json([priced_call("anthropic")]).replace("claude-haiku", "\\ud800 made-up")
    assert [line.verdict for line in workspace.reconcile(export).lines] == ["unseen"]
