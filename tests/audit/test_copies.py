"""One failure that was recorded twice, and two failures that look alike."""

import json
from pathlib import Path

import pytest

from tests.support import recordings as r
from tests.support.cli import inferock
from tests.support.grading import reply_body, request_body

ERROR = {"error": {"message": "Sorry", "type": "server_error", "param": None, "code": None}}


def failure(second=0, request_id=None):
    headers = {"x-request-id": request_id} if request_id else {}
    return r.line(answer=ERROR, status=500, headers=headers, recorded_at=f"2026-12-30T08:00:{second:02}Z")


@pytest.mark.parametrize(
    ("first", "second", "failures"),
    [
        ([failure()], [failure()], 1),
        ([failure()], [failure(5)], 2),
        ([failure(0, "req_7a")], [failure(0, "req_8b")], 2),
        ([failure(0, "req_7a")] * 2, [r.line()], 1),
        ([failure()] * 2, [failure()] * 2, 2),
    ],
    ids=["copied", "at another time", "with another id", "copied within a file", "sent together, then copied"],
)
def test_a_copied_failure_counts_once(first, second, failures):
    Path("a.jsonl").write_text(r.json_lines(*first))
    Path("b.jsonl").write_text(r.json_lines(*second))
    audited = r.audit("a.jsonl", "b.jsonl")
    assert sum(call.outcome == "failed" for call in audited.calls) == failures
    assert ("Left out" in audited.notes) is (len(audited.calls) < len(first + second))


def test_a_fingerprint_cannot_be_made_in_another_home_and_copies_still_count_once(tmp_path):
    asked = {"method": "POST", "url": "https://api.openai.com/v1/chat/completions"}
    asked["body"] = json.dumps(request_body("openai_chat", "gpt-4o", "Hi", None, None, None, False))
    said = json.dumps(reply_body("openai_chat", "gpt-4o", False, text="Yes", extra={"id": "chatcmpl-Bq7Lk2Xv9"}))
    (tmp_path / "a.jsonl").write_text(json.dumps({"request": asked, "response": {"status": 200, "body": said}}))
    for name in "12":
        inferock("audit", "a.jsonl", "--report", name, cwd=tmp_path, env={"INFEROCK_HOME": f"home{name}"})
    assert len({json.loads((tmp_path / name / "calls.jsonl").read_text())["fingerprint"] for name in "12"}) == 2
    inferock("receipt", "1", "2", "--report", "both", cwd=tmp_path)
    totals = json.loads((tmp_path / "both" / "receipt.json").read_text())["totals"]
    assert (totals["calls"], totals["signals"]) == (1, 0)
