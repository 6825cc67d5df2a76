"""Mocked and replayed calls are graded, but are not spend."""

from decimal import Decimal

from tests.support.provider import LoopbackProvider
from tests.support.watch import run_project
from tests.support.watch_script import by_header

SETTINGS = {"pyproject.toml": '[tool.inferock]\nreal_transports = ["test_mocks.Native", "not.Imported"]'}
RECORDING = {"project": "mocks", "files": SETTINGS, "plugins": ["pytest_recording.plugin"]}


def marks(run):
    found = {}
    for call in run.calls:
        assert call.outcome == "delivered"
        assert call.usage
        found.setdefault(call.task.rpartition("::")[2], []).append(call.mocked)
    return found


def test_recording_is_spend_and_replaying_is_not_even_under_a_cap(tmp_path):
    always = {"test_respx": [True] * 2, "test_mock_transport": [True] * 2, "test_providers_own_hosts": [True] * 3}
    always |= {f"test_transport[{name}]": [True] for name in ("own-fake", "wrapped-fake")}
    spending = [
        f"test_transport[{name}]" for name in ("native", "wrapped-native", "mounted-native", "other-thread", "urllib")
    ]
    with LoopbackProvider(script=by_header()) as server:
        first = run_project(tmp_path, server, "--record-mode=once", **RECORDING)
        assert first.code == 0, first.output
        real = {"test_cassette": [False] * 3, "test_recording": [False], "test_passed_through": [False]}
        assert marks(first) == always | real | {name: [False] for name in spending}
        assert len(server.calls) == 7
        (note,) = (note for note in first.receipt["notes"] if "real_transports" in note)
        assert "test_mocks.Canned" in note
        assert Decimal(first.receipt["totals"]["spent_usd"]) == sum(c.cost_usd for c in first.calls if not c.mocked)

        second = run_project(tmp_path, server, "--inferock-spend-cap=0.000001", **RECORDING)
        assert list(second.failures) == [*spending, "test_passed_through"], second.output
        assert marks(second) == always | {"test_cassette": [True] * 3, "test_recording": [True]}
        assert len(server.calls) == 7
        assert Decimal(second.receipt["totals"]["spent_usd"]) == 0 < Decimal(second.receipt["totals"]["mocked_usd"])
        assert f"A mock or a cassette answered {len(second.calls)} calls, at no cost." in second.output


def test_a_mock_that_conftest_starts_is_still_a_mock(tmp_path):
    files = {
        "conftest.py": "import respx, asking\nrespx.start()\nrespx.post(asking.URL).respond(json=asking.CANNED)\n",
        "test_it.py": "import respx, asking\ndef test_it():\n    asking.post()\n    respx.stop()\n    asking.post()\n",
    }
    with LoopbackProvider() as server:
        assert marks(run_project(tmp_path, server, files=files)) == {"test_it": [True, False]}
