"""Whatever goes wrong: no exit 0, no row called clean unchecked, no lost call, no key shown, and a receipt."""

import json
import os
import signal
import time
from decimal import Decimal
from pathlib import Path

import pytest

from pytest_inferock.core.home import Home
from pytest_inferock.store.store import Store
from tests.support.cli import inferock
from tests.support.provider import LoopbackProvider, reply

EVERY_ROW = None
# Whatever could put a key on the screen or in a file.
REVEALING = ("--junitxml=junit.xml", "--tb=long", "--showlocals", "--full-trace", "-rA", "--log-cli-level=DEBUG")
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def assert_accounted_for(run, server, code=2):
    assert run.code == code, run.output
    assert run.receipt["status"] == ("incomplete" if code == 2 else "complete")
    assert len(run.calls) == len(server.calls)
    assert "Inferock receipt" in run.output
    assert "Traceback" not in run.output
    assert not run.shows_a_key()


def hang_after(calls):
    """Each provider answers this many calls, and no more."""
    seen = []

    def script(request):
        if request.route:
            seen.append(request.provider)
            return request.with_faults("hang") if seen.count(request.provider) > calls else None
        return None

    return script


@pytest.mark.parametrize(
    ("fault", "provider", "code", "affected", "most_calls"),
    [
        ("bad_key", "openai", 2, EVERY_ROW, 4),
        ("out_of_credit", "anthropic", 2, EVERY_ROW, 4),
        ("rate_limit", "gemini", 2, EVERY_ROW, 11),
        ("overloaded", "anthropic", 2, EVERY_ROW, 27),
        ("html", "gemini", 2, EVERY_ROW, 27),
        ("reset", "openrouter", 2, EVERY_ROW, 27),
        ("hang", "gemini", 2, EVERY_ROW, 8),
        ("no_usage", "gemini", 2, ["latency_token_accounting", "cache_integrity"], 70),
        ("empty_answers", "gemini", 1, ["output_integrity", "factuality_known_answer", "drift_regression"], 70),
        ("cut", "openrouter", 2, ["stream_termination"], 70),
    ],
)
def test_a_failing_provider(project, fault, provider, code, affected, most_calls):
    timeout = ["--inferock-timeout=1"] if fault == "hang" else []
    with LoopbackProvider([fault]) as server:
        run = project.live(server.env(provider), *REVEALING, *timeout)
    assert_accounted_for(run, server, code)
    states = run.states(provider)
    assert [row for row in affected or states if states[row] == "watched-clean"] == []
    assert 0 < len(server.calls) <= most_calls
    assert "<failure" in (project.folder / "junit.xml").read_text()
    if code == 2:
        assert not (project.folder / "baselines").exists()


def test_one_bad_key_leaves_the_other_providers_whole(project):
    def script(request):
        return request.error("bad_key") if request.provider == "gemini" else None

    with LoopbackProvider(script=script) as server:
        run = project.live(server.env("gemini", "openrouter"), *REVEALING)
    assert_accounted_for(run, server)
    assert [section["surfaces_watched"] for section in run.receipt["providers"]] == [0, 11]
    assert run.receipt["totals"]["signals"] == 0
    assert "refused the key" in run.problems


def test_a_key_echoed_in_a_reply_header_reaches_no_log(project):
    with LoopbackProvider(script=lambda request: reply(401, "No.", {"x-received-key": request.key})) as server:
        run = project.live(server.env("gemini"), *REVEALING, "--log-file=run.log", "--log-level=DEBUG", "--debug")
    assert_accounted_for(run, server)


def test_the_cap_holds_across_workers(project):
    # With no usage, every call takes its whole reservation.
    with LoopbackProvider(["no_usage"]) as server:
        run = project.live(server.env("gemini", "openrouter"), cap_usd=Decimal("0.10"))
    assert_accounted_for(run, server)
    assert Decimal("0.05") < Decimal(run.receipt["totals"]["may_have_been_billed_usd"]) <= Decimal("0.10")
    assert run.problems.count("spend cap of $0.10 has no room") == 1


def test_a_cap_that_no_call_fits_sends_nothing(project, server):
    run = project.live(server.env("gemini"), cap_usd=Decimal("0.00001"))
    assert_accounted_for(run, server)
    assert server.requests == []
    assert "watched-clean" not in run.states("gemini").values()


@posix_only
@pytest.mark.parametrize(
    ("providers", "send", "number"),
    [
        (["gemini"], os.kill, signal.SIGINT),
        (["gemini"], os.kill, signal.SIGTERM),
        (["gemini", "anthropic"], os.killpg, signal.SIGINT),
        (["gemini", "anthropic"], os.kill, signal.SIGTERM),
    ],
    ids=["ctrl-c", "sigterm", "ctrl-c-with-workers", "sigterm-to-the-controller"],
)
def test_an_interrupt(project, providers, send, number):
    with LoopbackProvider(script=hang_after(10)) as server:
        env = server.env(*providers)
        process = project.start(*project.consent(env), *REVEALING, env=env)
        server.wait_for_calls(14 * len(providers))
        send(process.pid, number)
        run = project.wait(process)
    assert_accounted_for(run, server)
    assert len(server.calls) == 14 * len(providers)
    assert run.problems.count("interrupted") == 1
    abandoned = [call for call in run.calls if call.get("outcome") == "abandoned"]
    assert len(abandoned) == 4 * len(providers)
    assert all(call["cost_usd"] is None and Decimal(call["reserved_usd"]) > 0 for call in abandoned)
    assert run.receipt["totals"]["signals"] == 0


@posix_only
@pytest.mark.parametrize("providers", [["gemini"], ["gemini", "openrouter"]])
def test_closing_the_terminal_stops_spending_and_leaves_a_receipt(project, providers):
    screen, terminal = os.openpty()
    with LoopbackProvider(script=hang_after(10)) as server:
        env = server.env(*providers)
        process = project.start(*project.consent(env), env=env | {"TERM": "xterm"}, stdout=terminal)
        os.close(terminal)
        server.wait_for_calls(14 * len(providers))
        os.close(screen)
        os.killpg(process.pid, signal.SIGHUP)
        run = project.wait(process)
    assert run.code != 0
    assert len(run.calls) == len(server.calls) == 14 * len(providers)
    assert "interrupted" in run.problems


@posix_only
def test_ctrl_c_pressed_again_and_again_still_leaves_a_receipt(project):
    with LoopbackProvider(script=hang_after(10)) as server:
        env = server.env("gemini", "openrouter")
        process = project.start(*project.consent(env), env=env)
        server.wait_for_calls(28)
        for _ in range(4):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.1)
        run = project.wait(process)
    assert_accounted_for(run, server)


def children_of(process):
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    if not listing.exists():
        process.kill()
        pytest.skip("needs Linux's list of a process's children")
    return [int(pid) for pid in listing.read_text().split()]


def test_a_killed_worker_is_not_restarted_and_blocks_no_other(project):
    def script(request):
        return request.with_faults("hang") if request.provider == "gemini" else None

    with LoopbackProvider(script=script) as server:
        env = server.env("gemini", "openrouter")
        process = project.start(*project.consent(env), "--max-worker-restart=4", env=env)
        server.wait_for_calls(4 + 70)
        *_, gemini, _ = children_of(process)
        os.kill(gemini, signal.SIGKILL)
        run = project.wait(process)
    assert_accounted_for(run, server)
    assert len(server.calls) == 4 + 70
    assert "Gemini: its worker process died" in run.problems
    assert "4 calls never settled, and may have been billed" in run.problems
    assert [section["surfaces_watched"] for section in run.receipt["providers"]] == [0, 11]


@posix_only
@pytest.mark.parametrize(("providers", "after"), [(["gemini"], 1), (["gemini"], 37), (["gemini", "openrouter"], 45)])
def test_after_kill_9_of_the_controller_the_next_receipt_shows_every_call(project, providers, after):
    with LoopbackProvider(delay=0.05) as server:
        env = server.env(*providers)
        process = project.start(*project.consent(env), env=env)
        server.wait_for_calls(after)
        process.kill()
        # Its pipe closes only once the workers have gone too.
        project.wait(process)
    shown = inferock("receipt", "--report", project.folder / "later")
    receipt = json.loads((project.folder / "later" / "receipt.json").read_text())
    assert (shown.returncode, receipt["status"]) == (2, "incomplete"), shown.stdout
    assert "was killed" in shown.stdout
    assert len(server.calls) <= receipt["totals"]["calls"] <= len(server.calls) + 4 * len(providers)
    assert Decimal(receipt["totals"]["may_have_been_billed_usd"]) > 0


# To a process, a limit on the size of its files is a disk that has filled up.
WITH_A_SMALL_DISK = """
import resource, sys, pytest
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
sys.exit(pytest.main())
"""


@posix_only
@pytest.mark.parametrize("providers", [["gemini"], ["gemini", "openrouter"]])
def test_a_full_disk_stops_spending_and_says_so(project, server, providers):
    run = project.live(server.env(*providers), launcher=("-B", "-c", WITH_A_SMALL_DISK))
    assert_accounted_for(run, server)
    assert 0 < len(server.calls) < 35
    assert "calls cannot be recorded" in run.problems
    assert "disk space" in run.problems


def test_two_runs_share_a_home(project):
    with LoopbackProvider(delay=0.02) as server:
        env = server.env("gemini")
        processes = [project.start(*project.consent(env), f"--inferock-report={name}", env=env) for name in "ab"]
        assert [project.wait(process).code for process in processes] == [0, 0]
    with Store(Home()) as store:
        assert [(run.state, store.select([run]).count()) for run in store.runs()] == [("finished", 70)] * 2
