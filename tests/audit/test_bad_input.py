"""What cannot be read is named, the rest is graded, and no file can exhaust the machine."""

import gzip
import json
import os
import tracemalloc
from base64 import b64encode
from pathlib import Path
from unittest.mock import Mock

import pytest

from pytest_inferock.audit import json_cursor, layouts, limits
from pytest_inferock.audit.files import find_files
from pytest_inferock.audit.reader import Reader
from pytest_inferock.core.settings import Settings
from pytest_inferock.providers.routes import Hosts
from tests.support import recordings as r
from tests.support.recordings import audit, audit_of

BAD_LINES = {
    "not valid JSON": json.dumps(r.line())[:90],
    "nested too deeply": "[" * 100_000,
    "no request with a URL": '{"hello": 1}',
    "wrong type": json.dumps(r.line(status="fine")),
    "neither text nor whole compressed data": json.dumps(r.line(answer="\x1f\ufffd\x08\x00")),
    "not in the encoding": json.dumps(r.har_entry({"encoding": "base64", "text": "A"})),
    "4,000,000 values": f"[{'[[[[[[[[[]]]]]]]]],' * 400_001}0]",
    "limit of 4,000,000 values": f"[{'0,' * 4_000_001}0]",
}


@pytest.mark.parametrize("reason", BAD_LINES)
def test_a_broken_line_costs_only_itself(reason):
    result = audit_of("a.jsonl", r.json_lines(r.line(), BAD_LINES[reason], r.line(id="last")))
    assert [(call.source, call.source_id) for call in result.calls] == [("a.jsonl:1", None), ("a.jsonl:3", "last")]
    (problem,) = result.problems
    assert "a.jsonl:2" in problem
    assert reason in problem


OTHER_KINDS = {
    "table.jsonl": "model,tokens\n" * 300,
    "statuses.jsonl": r.json_lines(*[r.line(status="fine")] * 300, '{"hello": 1}'),
    "cut.yaml": r.cassette(*(r.interaction(status=[200]) for _ in range(300))) + "{",
}


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_a_file_of_another_kind_gets_one_line(name):
    (problem,) = audit_of(name, OTHER_KINDS[name]).problems
    assert problem.startswith(f"Cannot read {name}:")
    assert "(and 299 more in that file)" in problem


def test_broken_lines_before_the_first_call_are_still_reported():
    result = audit_of("a.jsonl", r.json_lines("x", "x", r.line(), "x"))
    assert len(result.calls) == 1
    places = [problem.partition(": ")[0] for problem in result.problems]
    assert places == ["Cannot read a.jsonl:1 (and 1 more in that file)", "Cannot read a.jsonl:4"]


WHOLE = {
    "a.har": r.har(*(r.har_entry() for _ in range(3))).encode(),
    "a.yaml": r.cassette(*(r.interaction() for _ in range(3))).encode(),
    "a.jsonl.gz": gzip.compress(r.json_lines(r.line(), r.line(), r.line(id=os.urandom(300).hex())).encode()),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_was_cut_gives_what_came_before(name):
    result = audit_of(name, WHOLE[name][:-150])
    (problem,) = result.problems
    assert len(result.calls) == 2
    assert problem.startswith(f"Cannot read {name}")
    assert problem.endswith("Only its first 2 exchanges could be read.")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
HOSTILE = {
    "YAML aliases expand": LAUGHS,
    "past the limit of 256 MiB": f"big: &a {'x' * 2**20}\ninteractions: [{'*a, ' * 300}]",
    "contains itself": "interactions: [&a [*a]]",
    "limit of 200 levels": "interactions: " + "[" * 210 + "]" * 210,
    "nested too deeply": '{"interactions": ' + "[" * 100_000,
    "500 times its size": gzip.compress(b" " * 2**26),
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "control character": b"interactions: \x01\x02",
    "not UTF-8": b"interactions: caf\xe9",
    "Found no exchange": "",
}


@pytest.mark.parametrize("reason", HOSTILE)
def test_a_file_past_a_limit_is_refused_by_name(reason):
    (problem,) = audit_of("a.yaml", HOSTILE[reason]).problems
    assert "a.yaml" in problem
    assert reason in problem


@pytest.mark.parametrize("depth", [400, 700, 1200, 5000, 30_000])
def test_no_depth_of_nesting_crashes(depth):
    deep = json.dumps(r.line()["request"] | {"more": "DEEP"}).replace('"DEEP"', "[" * depth + "]" * depth)
    result = audit_of("a.json", f'{{"requests": [{deep}], "responses": [{json.dumps(r.line()["response"])}]}}')
    assert len(result.calls) == 1 or (depth > 400 and "nested too deeply" in result.problems[0])


def test_a_bomb_in_a_body_is_refused():
    bomb = r.interaction(status=r.OK, body={"string": gzip.compress(b" " * (2**26 + 1))})
    result = audit_of("a.yaml", r.cassette(bomb, r.interaction()))
    assert len(result.calls) == 1
    assert "over the limit of 64 MiB" in result.problems[0]


def _with_emoji(name, reply):
    long, short = r.line(answer=reply), r.line(id="next")
    packed = long | {"response": {"body_base64": b64encode(gzip.compress(reply.encode(), 1)).decode()}}
    return {
        "plain.jsonl": lambda: f"{json.dumps(long, ensure_ascii=False)}\n{json.dumps(short)}",
        "escaped.jsonl": lambda: r.json_lines(long, short),
        "packed.jsonl": lambda: r.json_lines(packed, short),
        "a.json": lambda: json.dumps([short, long]),
        "a.yaml": lambda: f"interactions: {json.dumps([short, long], ensure_ascii=False)}",
    }[name]()


@pytest.mark.parametrize("name", ["plain.jsonl", "escaped.jsonl", "packed.jsonl", "a.json", "a.yaml"])
def test_an_emoji_lowers_the_limit_on_size(name, monkeypatch):
    """With the limits scaled down. The benchmark has the real size."""
    for module in (limits, json_cursor):
        monkeypatch.setattr(module, "MAX_WITH_EMOJI", 2**18)
    monkeypatch.setattr(layouts, "BLOCK", 2**16)
    words = "word " * 2**17
    result = audit_of(name, _with_emoji(name, json.dumps({"note": words + "\N{ROCKET}"}, ensure_ascii=False)))
    (problem,) = result.problems
    assert "for text with an emoji" in problem
    assert [call.source_id for call in result.calls] == ["next"]
    assert len(audit_of(name, _with_emoji(name, json.dumps({"note": words}))).calls) == 2


def test_running_out_of_memory_is_no_traceback(monkeypatch):
    monkeypatch.setattr(layouts, "parse_line", Mock(side_effect=MemoryError))
    (problem,) = audit_of("a.jsonl", r.json_lines(r.line())).problems
    assert "not enough memory" in problem


def test_no_yaml_tag_runs_anything():
    text = r.cassette(r.interaction()) + "extra: !!python/object/apply:os.mkdir [made]\n"
    assert len(audit_of("a.yaml", text).calls) == 1
    assert not Path("made").exists()


def test_ordinary_aliases_are_followed():
    shared = r.interaction()
    text = r.cassette(shared, shared)
    assert "*id001" in text
    assert [call.outcome for call in audit_of("a.yaml", text).calls] == ["delivered"] * 2


def test_a_folder_is_searched_once_and_its_other_files_are_passed_over():
    files = {
        "deep/TAPE.YML": r.LAYOUTS["ruby.yml"],
        "deep/conflict.yaml": "interactions:\n<<<<<<< HEAD\n- request: {\n",
        "launch.json": '{"request": "launch", // not JSON\n}',
        "empty.yaml": r.cassette(),
        "chart.yaml": "a: {{ .Values.a }}: b",
        "data.jsonl": '{"prompt": "a"}\nnot JSON\n',
        "node_modules/theirs.har": r.LAYOUTS["chrome.har"],
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("deep/loop").symlink_to("..")
    os.mkfifo("pipe.json")
    result = audit(".", "deep/TAPE.YML", "empty.yaml")
    assert [call.source for call in result.calls] == ["deep/TAPE.YML:3"]
    assert [problem.split(":")[0] for problem in result.problems] == ["Cannot read deep/conflict.yaml"]
    assert "Passed over 4 files with no recording" in result.notes


def test_other_traffic_is_counted_and_shows_no_secret():
    others = ["https://me:hunter22@example.com/x?token=hunter22", f"{r.URL}/../moderations?key=hunter22", "http://["]
    scrubbed = r.line("**REDACTED**", status="odd")
    counting = r.line("https://api.anthropic.com/v1/messages/count_tokens")
    result = audit_of("a.jsonl", r.json_lines(r.line(), counting, scrubbed, *map(r.line, others)))
    assert (len(result.calls), result.problems) == (1, [])
    for said in ("Read 6 exchanges", "1 token-count", "1 request to a provider's other paths", "2 requests to other"):
        assert said in result.notes
    assert "1 request whose URL was scrubbed" in result.notes
    assert "hunter22" not in result.notes


@pytest.mark.parametrize("name", ["a.har", "a.yaml", "a.jsonl", "langchain.yaml"])
def test_memory_does_not_grow_with_the_file(name):
    entry = json.dumps(r.line(asked=r.ASKED | {"user": "x" * 40_000}))
    request, response = (json.dumps(part) for part in json.loads(entry).values())
    Path(name).write_text(
        {
            "a.har": '{"log": {"entries": [' + ",".join([entry] * 1000) + "]}}",
            "a.yaml": "interactions:\n" + f"- {entry}\n" * 1000,
            "a.jsonl": f"{entry}\n" * 1000,
            "langchain.yaml": "requests:\n" + f"- {request}\n" * 1000 + "responses:\n" + f"- {response}\n" * 1000,
        }[name]
    )
    (file,) = find_files([Path(name)], pytest.fail)
    tracemalloc.start()
    try:
        read = sum(1 for _ in Reader("run", Hosts(Settings()), pytest.fail, lambda _: None).exchanges(file))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert read == 1000
    assert peak < file.size / 4
