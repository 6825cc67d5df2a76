"""`inferock audit` of ten times both sets of recorded traffic, against only decoding it, and of one huge reply."""

import gzip
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Cost, Figure, run_python
from tests.support.traffic import TRAFFIC

COPIES = 10
HUGE_MB = 60

# Unzip each file, and parse each line, each body and each event of a stream. Bedrock's frames are only unwrapped.
DECODE = """
import base64, gzip, json, pathlib, sys
def parse(text):
    try:
        json.loads(text)
    except ValueError:
        pass
for path in pathlib.Path(sys.argv[1]).rglob("*.gz"):
    for line in gzip.open(path):
        exchange = json.loads(line)
        parse(exchange["request"].get("body") or "{}")
        base64.b64decode(exchange["response"].get("body_base64") or "")
        body = exchange["response"].get("body") or ""
        if body.lstrip().startswith(("{", "[")):
            parse(body)
            continue
        for row in body.split("\\n"):
            if row.startswith("data: {"):
                parse(row[6:])
"""
_TEXT = re.compile(r'"(?:text|content|system|instructions|input|prompt|description)":\s*"')
_SCHEMA = re.compile(r'"properties":\s*\{(?!\s*\})')
_REPLY_ID = re.compile(r'"(?:id|responseId)":\s*"[^"]+')


def measure(scratch: Path) -> Iterator[Figure]:
    def audit(path: str, exit_code: int = 0) -> Cost:
        return run_python("-m", "pytest_inferock", "audit", path, "--fail-on=never", cwd=scratch, ok=(exit_code,))

    (scratch / "huge.jsonl").write_text(json.dumps(_huge_exchange(), ensure_ascii=False), encoding="utf-8")
    peak = audit("huge.jsonl", exit_code=2).peak_mb
    yield Figure(f"Peak memory to refuse a {HUGE_MB} MB reply with one emoji", "the limit", peak, 400, "MB", 1)

    if not TRAFFIC.is_dir():
        print(f"audit: skipped, because there is no recorded traffic in {TRAFFIC}", file=sys.stderr)
        return
    write_copies(scratch / "traffic", COPIES)
    # One run is long enough to be steady.
    tenth, whole = audit("traffic/0"), audit("traffic")
    audited, decoded = whole.seconds, run_python("-c", DECODE, "traffic", cwd=scratch).seconds
    yield Figure("Audit of ten times both sets of traffic", "decoding its JSON and events", audited, decoded, "s", 5)
    yield Figure("Its peak memory", "a tenth of the traffic", whole.peak_mb, tenth.peak_mb, "MB")


def write_copies(folder: Path, copies: int) -> None:
    for path in TRAFFIC.parent.glob("traffic*/*.jsonl.gz"):
        lines = gzip.decompress(path.read_bytes()).splitlines()
        for copy in range(copies):
            (folder / str(copy)).mkdir(parents=True, exist_ok=True)
            text = "\n".join(json.dumps(_marked(json.loads(line), copy), ensure_ascii=False) for line in lines)
            (folder / str(copy) / path.name).write_bytes(gzip.compress(text.encode(errors="replace"), 4))


def _marked(exchange: dict[str, Any], copy: int) -> dict[str, Any]:
    """Each copy has its own prompts, schemas and ids, so nothing that is remembered of one helps with the next."""
    request, response = exchange["request"], exchange["response"]
    if body := request.get("body"):
        request["body"] = _SCHEMA.sub(rf'\g<0>"copy{copy}":{{}},', _TEXT.sub(rf"\g<0>{copy} ", body))
    if body := response.get("body"):
        response["body"] = _REPLY_ID.sub(rf"\g<0>{copy}", body)
    response["headers"] = {
        name: f"{value}{copy}" if name.lower().endswith(("request-id", "requestid")) else value
        for name, value in response["headers"].items()
    }
    return exchange


def _huge_exchange() -> dict[str, Any]:
    """One emoji makes Python keep the whole text at four bytes a character."""
    text = "\N{ROCKET}" + " ".join(map(str, range(10**7, 10**7 + HUGE_MB * 10**6 // 9)))
    reply = {
        "id": "chatcmpl-huge1",
        "model": "gpt-4o",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": len(text) // 3},
    }
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Count."}]}
    return {
        "request": {"url": "https://api.openai.com/v1/chat/completions", "body": json.dumps(request)},
        "response": {"status": 200, "body": json.dumps(reply, ensure_ascii=False)},
    }
