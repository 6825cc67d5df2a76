import gzip
import json
import tracemalloc
from decimal import Decimal
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.labels import parse_labels
from pytest_inferock.core.settings import Settings, load_settings
from pytest_inferock.grading.labelling import Labeller
from pytest_inferock.ledger import labels as label_spend
from pytest_inferock.ledger.build import build_ledger
from pytest_inferock.records.signal import signal
from pytest_inferock.store.store import Store
from tests.support.calls import at, make_call, store_run
from tests.support.cli import inferock
from tests.support.grading import made_up
from tests.support.provider import LoopbackProvider
from tests.support.proxy import chat, proxying
from tests.support.recordings import ANSWER, ASKED, COST, json_lines, line

HEADER = "x-inferock-labels"


def labels_of(header=None, body=None, fields=(), of_run=None):
    exchange = made_up("openai_chat")
    exchange.request_headers = {} if header is None else {HEADER: header}
    exchange.request_body = exchange.request_body if body is None else body
    return Labeller(fields, of_run or {}).labels_of(exchange)


@pytest.mark.parametrize("word", ["検索", "поиск", "हिन्दी", "ค้นหา", "می\u200cخواهم", "חיפוש", "équipe"])
def test_any_script_works_in_every_spelling_of_a_header(word):
    text = f"{word}={word}"
    assert parse_labels(text, "it") == {word: word}
    for header in (text, quote(text, safe="="), text.encode().decode("latin-1")):
        assert labels_of(header) == ({word: word}, False)


def test_one_value_has_one_spelling():
    for header in ("Team = cafe\u0301", "team=caf%C3%A9,", "team=café", "team=caf\udce9"):
        assert labels_of(header) == ({"team": "café"}, False)
    assert labels_of("team=R%26D%2C a=b") == ({"team": "R&D, a=b"}, False)


@pytest.mark.parametrize(
    "bad", ["team", "=x", "team=", "a b=c", "n" * 41 + "=x", "v=" + "x" * 81, "v=%1B[31m", "v=%FF", "v=a%E2%80%AEb"]
)
def test_a_bad_label_is_dropped_from_a_header_and_refused_in_an_option(bad):
    longest = {"n" * 40: "語" * 80}
    assert labels_of(f"{bad},{'n' * 40}={'語' * 80}") == (longest, True)
    with pytest.raises(SettingsError, match="--label takes up to 10 labels"):
        parse_labels(bad, "--label")


def test_a_header_cannot_push_out_the_labels_of_the_run():
    header = ",".join(f"n{number}=x" for number in range(12))
    kept = {f"n{number}": "x" for number in range(9)}
    assert labels_of(f"{header},env=own", of_run={"env": "ci"}) == ({"env": "own", **kept}, True)
    assert labels_of("a=b," * 5000, of_run={"env": "ci"}) == ({"env": "ci"}, True)


def test_a_key_in_a_label_is_redacted():
    key = "sk-" + "a1" * 12
    assert labels_of(f"who={key},{key}=x") == ({"who": "[redacted]"}, True)


@given(st.text(st.characters() | st.sampled_from("=,%2C \udce9")), st.binary() | st.just(b'{"a": {"b": "\\ud800"}}'))
def test_whatever_a_request_brings_gives_labels_that_can_be_stored(header, body):
    labels, _ = labels_of(header, body, ("a.b", "user"))
    assert len(labels) <= 10
    assert all(name.encode() and value.encode() and "\n" not in value for name, value in labels.items())


def test_only_the_fields_that_are_named_become_labels():
    metadata = {"team": "search", "tier": 2, "paid": True, "app.name": "faq", "none": None, "list": [1]}
    body = json.dumps({"user": "auth0|42", "metadata": metadata}).encode()
    assert labels_of(body=body) == ({}, False)
    fields = ("user", "metadata.tier", "metadata.paid", "metadata.app.name", "metadata.none", "user.id", "absent.x")
    assert labels_of(body=body, fields=fields) == (
        {"user": "auth0|42", "tier": "2", "paid": "true", "name": "faq"},
        False,
    )
    assert labels_of(body=body, fields=("metadata.list", "metadata.team")) == ({"team": "search"}, True)


@pytest.mark.parametrize(("fields", "words"), [('["a..b"]', "such as user"), ('["input"]', "holds the prompt")])
def test_a_wrong_field_is_refused(tmp_path, fields, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.inferock]\nlabel_fields = {fields}")
    with pytest.raises(SettingsError, match=f"label_fields .*{words}"):
        load_settings(tmp_path)


def test_an_audit_takes_each_source_in_order_and_its_report_verifies(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.inferock]\nlabel_fields = ["metadata.c", "metadata.d"]')
    asked = ASKED | {"metadata": {"c": "field", "d": "field"}}
    first = line(asked=asked, sent_headers={"X-Inferock-Labels": "d=header,oops"})
    (tmp_path / "log.jsonl").write_text(json_lines(first, line(answer=ANSWER | {"id": "chatcmpl-Zr41kPq9"})))
    options = ("--label", "b=option,c=option", "--label", "d=option", "--report", "out")
    done = inferock("audit", "log.jsonl", *options, cwd=tmp_path, env={"INFEROCK_LABELS": "a=variable,b=variable"})
    labels = json.loads((tmp_path / "out" / "receipt.json").read_text())["labels"]
    assert {name: {row["name"]: Decimal(row["spent_usd"]) for row in rows} for name, rows in labels.items()} == {
        "a": {"variable": 2 * Decimal(COST)},
        "b": {"option": 2 * Decimal(COST)},
        "c": {"field": Decimal(COST), "option": Decimal(COST)},
        "d": {"header": Decimal(COST), "option": Decimal(COST)},
    }
    assert "Labels were dropped from 1 call," in done.stdout
    assert inferock("verify", tmp_path / "out").returncode == 0


def test_the_proxy_labels_a_call_from_its_start_and_sends_no_header(monkeypatch):
    monkeypatch.setattr("tests.support.proxy.Settings", lambda: Settings(label_fields=("user",)))
    while_sent = []
    with (
        LoopbackProvider(script=lambda _: while_sent.append(door.stored()[-1])) as server,
        proxying(server.env()) as door,
    ):
        long_prompt = chat("word " * 20_000, user="u-7")
        assert door.send(body=long_prompt, headers={HEADER: "team=検索".encode()}).status == 200
        assert door.send(headers={HEADER: b"\xff\xfe,,=,team=faq"}).status == 200
        door.send(body=gzip.compress(chat(user="u-8")), headers={"content-encoding": "gzip"})
    expected = [({"user": "u-7", "team": "検索"}, False), ({"team": "faq"}, True), ({"user": "u-8"}, False)]
    assert [call.outcome for call in while_sent] == ["pending"] * 3
    for calls in (while_sent, door.stored()):
        assert [(call.labels, call.labels_dropped) for call in calls] == expected
    assert not any(HEADER in request.headers for request in server.requests)


def receipt_of(calls):
    with Store(None, in_memory=True) as store:
        return build_ledger(store_run(store, calls)).receipt


def test_many_values_are_summed_exactly_though_the_dearest_comes_last(monkeypatch):
    users = [f"u{number}" for number in range(600)] + ["late"] * 3
    calls = [make_call(labels={"user": user}, started_at=at(number)) for number, user in enumerate(users * 2)]
    calls.append(make_call(labels={"user": "late"}, provider="groq", signals=(signal("TRUNCATED", "triage", "cut"),)))
    in_memory = receipt_of(calls).labels
    monkeypatch.setattr(label_spend, "_MOST_IN_MEMORY", 150)
    rows = receipt_of(calls).labels["user"]
    assert rows == in_memory["user"]
    assert (rows[0].name, rows[0].spent_usd, rows[0].signals) == ("late", 7 * Decimal("0.0002"), 1)
    assert (rows[-1].name, rows[-1].spent_usd) == ("(401 others)", 401 * 2 * Decimal("0.0002"))


def test_memory_does_not_follow_the_number_of_values(monkeypatch):
    monkeypatch.setattr(label_spend, "_MOST_IN_MEMORY", 500)
    call = make_call()

    def peak(values):
        spend = label_spend.LabelSpend()
        tracemalloc.start()
        try:
            for number in range(values):
                call.labels = {"user": f"u{number}"}
                spend.add([call])
            spend.close()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_500) < 1.3 * peak(4_500)


def test_a_receipt_lists_the_most_used_names_and_says_so():
    receipt = receipt_of([make_call(labels={"team": "search", f"n{number}": "x"}) for number in range(60)])
    assert (len(receipt.labels), receipt.labels["team"][0].calls) == (50, 60)
    assert "Only the 50 labels on the most calls are listed, of 61." in " ".join(receipt.notes)
