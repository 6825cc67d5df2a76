"""The list of calls and one call, on stores made up here."""

import random
from urllib.parse import parse_qsl, urlsplit

import pytest

from pytest_inferock.core.errors import InputError, SettingsError
from pytest_inferock.core.home import Home
from pytest_inferock.core.settings import Assumptions, Thresholds
from pytest_inferock.dashboard import call_queries, edits, review
from pytest_inferock.dashboard.call_filter import CallFilter, label_filter, value_filter
from pytest_inferock.dashboard.call_queries import call_page, one_call
from pytest_inferock.dashboard.rendering import parsed
from pytest_inferock.records.call import Timing
from pytest_inferock.store.store import Store
from tests.support.calls import at, failed_call, make_call, store_run

SLOW = Timing(60_000)


@pytest.fixture
def store():
    with Store(Home()) as store:
        yield store


def pages_of(store, **fields):
    """Follows each page's link to the next."""
    wanted = parsed(CallFilter, fields)
    while True:
        yield (page := call_page(store, Home(), wanted))
        if page.last is None:
            return
        wanted = parsed(CallFilter, dict(parse_qsl(urlsplit(wanted.past(page.last).url).query)))


def ids_of(store, **fields):
    return [found.call.id for page in pages_of(store, **fields) for found in page.calls]


def test_every_filter_pages_through_exactly_its_calls_newest_first(store):
    rng = random.Random(16)
    calls = [
        rng.choice([make_call] * 9 + [lambda **fields: failed_call("customer", "rate_limit", **fields)])(
            run_id=rng.choice("ab"),
            # Many share a moment, which a page's end must not skip or repeat.
            started_at=at(rng.randrange(40) * 3600),
            provider=rng.choice(["openai", "groq"]),
            task=rng.choice([None, "t.py::test[a&b]"]),
            labels=rng.choice([{}, {"team": "search"}, {"team": "search", "feature": "faq"}]),
            timing=rng.choice([Timing(800)] * 4 + [SLOW]),
        )
        for _ in range(300)
    ]
    for run_id in "ab":
        store_run(store, [call for call in calls if call.run_id == run_id], id=run_id)
    store_run(store, [audited := make_call(run_id="audit", started_at=None)], id="audit", mode="audit")
    calls.sort(key=lambda call: (call.started_at, call.id), reverse=True)
    for fields, admits in [
        ({}, lambda call: True),
        ({"run": "a", "provider": "groq"}, lambda call: (call.run_id, call.provider) == ("a", "groq")),
        ({"since": "2027-01-02", "until": "2027-01-02"}, lambda call: call.started_at.day == 2),
        ({"model": "gpt-6"}, lambda call: False),
        ({"model": "gpt-6-luna", "test": "t.py::test[a&b]"}, lambda call: call.task),
        ({"test": "-"}, lambda call: not call.task),
        ({"label": "team=search,feature=-"}, lambda call: len(call.labels) == 1),
        ({"show": "failed"}, lambda call: call.failure),
        ({"show": "flagged"}, lambda call: call.timing == SLOW and not call.failure),
        ({"show": "problems"}, lambda call: call.timing == SLOW or call.failure),
    ]:
        assert ids_of(store, **fields) == [call.id for call in calls if admits(call)], fields
    assert ids_of(store, run="audit") == [audited.id]


def test_a_page_stops_at_its_limit_and_a_large_run_is_compared_with_nearby_calls(store, monkeypatch):
    monkeypatch.setattr(call_queries, "MOST_READ", 60)
    for name, size in (("WHOLE_RUN", 40), ("_STRETCH", 20), ("_MARGIN", 2)):
        monkeypatch.setattr(review, name, size)
    calls = [make_call(started_at=at(n * 100), timing=Timing(800) if n % 50 else SLOW) for n in range(200)]
    store_run(store, calls)
    store_run(store, [make_call(run_id="undated", started_at=None) for _ in range(41)], id="undated", mode="audit")

    assert max(page.searched for page in pages_of(store, provider="nobody")) == 60
    assert ids_of(store, show="flagged") == [call.id for call in reversed(calls[::50])]
    found = one_call(store, Home(), calls[100].id, "")
    assert (found.compared, found.call.signals[0].time_loss_ms) == ("nearby", 60_000 - 10_000 - 200 * 23)
    assert {found.compared for page in pages_of(store, run="undated") for found in page.calls} == {"none"}


def test_a_fetched_result_shows_once_under_its_request_and_a_damaged_call_is_counted(store):
    sent = make_call(response_id="resp_1", outcome="queued", usage=None, cost_usd=None, price=None)
    result, damaged = make_call(response_id="resp_1", fetched="background", started_at=at(9)), make_call()
    store_run(store, [sent, result, damaged])
    store.rows("UPDATE calls SET body = '{' WHERE id = ?", (damaged.id,))

    (page,) = pages_of(store)
    assert [(found.call.id, found.call.cost_usd) for found in page.calls] == [(sent.id, result.cost_usd)]
    assert page.unreadable == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"since": "last week"}, "Since cannot read"),
        ({"until": "31/01"}, "Until cannot read"),
        ({"label": "team"}, "as in team=search"),
        ({"show": "faild"}, "Did you mean 'failed'"),
        ({"modle": "x"}, "Did you mean 'model'"),
        ({"before": "-9999999999999999999_x"}, "no place in the list"),
        ({"run": "../.."}, "There is no run"),
    ],
)
def test_a_wrong_filter_says_what_to_write(store, fields, words):
    with pytest.raises((SettingsError, InputError), match=words):
        ids_of(store, **fields)


def test_assumptions_that_an_earlier_release_saved_still_apply(store):
    saved = Assumptions(thresholds=Thresholds(interactive_ms=5))
    store.put_document("dashboard", "assumptions", saved)
    assert edits.applied(edits.load(store), Assumptions()) == saved


def test_a_name_of_dashes_is_apart_from_having_none(store):
    calls = {
        name: make_call(requested_model=name, served_model=name, task=name, labels={"team": name} if name else {})
        for name in (None, "-", "--", "a-b")
    }
    store_run(store, list(calls.values()))
    for name, call in calls.items():
        for field in (
            {"model": value_filter(name)},
            {"test": value_filter(name)},
            {"label": label_filter("team", name)},
        ):
            assert ids_of(store, **field) == [call.id]
            assert [value for _, value in CallFilter(**field).chosen] == [name]
