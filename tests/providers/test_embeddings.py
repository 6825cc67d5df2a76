"""Embeddings in each provider's own format."""

import gzip
import json
from decimal import Decimal

import pytest

from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.grader import Grader
from pytest_inferock.providers.adapters import read_reply, read_request
from pytest_inferock.records.exchange import Exchange, Origin
from tests.support.traffic import TRAFFIC
from tests.support.wire import as_bytes

HOSTS = TRAFFIC.parent / "traffic-hosts"
MODEL = "text-embedding-3-small"
VECTOR = [0.25, -1e-05]
USAGE = {"usage": {"prompt_tokens": 7, "total_tokens": 7}}
OPENAI = {"data": [{"embedding": VECTOR}], "model": MODEL, **USAGE}


def embedding(reply=OPENAI, request=None, url="https://api.openai.com/v1/embeddings", headers=None, **fields):
    return Exchange(
        origin=Origin(run_id="run"),
        provider="openai",
        route="embeddings",
        url=url,
        request_headers={},
        request_body=as_bytes({"model": MODEL, "input": "Hello"} if request is None else request),
        started_at=None,
        status=200,
        response_headers=headers or {},
        response_body=as_bytes(reply),
        **fields,
    )


@pytest.fixture(scope="module")
def grader():
    return Grader(Settings(), may_download=False)


COUNTED = {
    "openai": embedding(),
    "voyage": embedding({"data": [{"embedding": "AACAPw=="}], "usage": {"total_tokens": 7}}),
    "cohere": embedding({"embeddings": {"float": [VECTOR]}, "meta": {"billed_units": {"input_tokens": 7}}}),
    "ollama": embedding({"embeddings": [VECTOR], "prompt_eval_count": 7}),
    "gemini": embedding({"embedding": {"values": VECTOR}, "usageMetadata": {"promptTokenCount": 7}}),
    "vertex": embedding({"predictions": [{"embeddings": {"statistics": {"token_count": n}}} for n in (3, 4.0)]}),
    "bedrock": embedding({"embeddings": [VECTOR]}, headers={"x-amzn-bedrock-input-token-count": "7"}),
    "titan": embedding({"embedding": VECTOR, "inputTextTokenCount": 7}),
}


@pytest.mark.parametrize("name", COUNTED)
def test_each_format_is_counted_and_opens_no_row_about_output(name, grader):
    call = grader.grade(COUNTED[name])
    assert (call.outcome, call.usage.input, call.usage.output, call.signals) == ("delivered", 7, 0, ())
    assert call.cost_usd == Decimal("0.00000014")
    assert {"usage"} <= set(call.checks) <= {"usage", "model"}


@pytest.mark.parametrize(
    ("resource", "model"),
    [
        ("inference-profile%2Fus.cohere.embed-v4%3A0", "us.cohere.embed-v4:0"),
        ("application-inference-profile%2Fa1b2", "application-inference-profile/a1b2"),
    ],
)
def test_an_arn_gives_its_model_and_not_its_account(resource, model):
    arn = f"arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3A{resource}"
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{arn}/invoke"
    assert read_request(embedding(url=url)).model == model


@pytest.mark.parametrize(
    "reply", [{"embedding": VECTOR}, {"data": [], "usage": {"total_tokens": 0}}, [VECTOR], [{"embedding": VECTOR}]]
)
def test_no_usage_is_an_unknown_cost_and_no_anomaly(reply, grader):
    call = grader.grade(embedding(reply))
    assert (call.outcome, call.usage, call.cost_usd, call.signals) == ("delivered", None, None, ())


@pytest.mark.parametrize("reply", [b"<html>", {"error": {"message": "No."}}, as_bytes(OPENAI)[:30]])
def test_anything_else_is_a_failure(reply, grader):
    assert grader.grade(embedding(reply)).outcome == "failed"


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/v1beta/models/gemini-embedding-2:batchEmbedContents?key=k", "gemini-embedding-2"),
        ("/v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict", "text-embedding-005"),
        ("/model/cohere.embed-v4%3A0/invoke", "cohere.embed-v4:0"),
        ("/openai/deployments/mine/embeddings?api-version=1", "mine"),
        ("/models/embeddings", MODEL),
    ],
)
def test_the_path_names_the_model_before_the_body(path, model):
    assert read_request(embedding(url=f"https://example.com{path}")).model == model


@pytest.mark.parametrize(
    ("sent", "least", "most"),
    [
        ({"input": 'about "image": "x"'}, 10, 200),
        ({"input": [[1] * 8000] * 30}, 240_000, 800_000),
        ({"input": ["a"] * 2048}, 2048 * 3, 12_000),
        ({"images": ["data:,"] * 90}, 90 * 8192, 3_000_000),
        ({"requests": [{"content": {"parts": [{"fileData": {"fileUri": "u"}}]}}] * 90}, 90 * 8192, 3_000_000),
    ],
)
def test_every_input_is_bounded(sent, least, most, grader):
    reserved = grader.pending(embedding(request={"model": MODEL, **sent})).reserved_usd
    assert least <= reserved / Decimal("0.00000002") <= most


def test_an_image_that_no_count_covers_makes_the_cost_a_lower_bound(grader):
    call = grader.grade(embedding(COUNTED["titan"].response_body, {"model": MODEL, "inputImage": "AAAA"}))
    assert "embedded_media" in call.price.left_out


def test_a_stated_cost_wins(grader):
    assert grader.grade(embedding(OPENAI | {"usage": {"prompt_tokens": 7, "cost": 0.5}})).cost_usd == Decimal("0.5")


@pytest.mark.parametrize("compressed", [False, True])
def test_a_full_batch_is_under_the_limit_on_values(compressed, grader):
    vectors = b",".join([b'{"embedding":[%b1]}' % (b"0.1," * 3071)] * 2048)
    body = b'{"data":[%b],"usage":{"prompt_tokens":7}}' % vectors
    sent = gzip.compress(body, 1) if compressed else body
    assert grader.grade(embedding(sent, headers={"content-encoding": "gzip"}, compressed=compressed)).usage.input == 7


@pytest.mark.skipif(not HOSTS.is_dir(), reason="the recorded traffic is not in ../shared/traffic-hosts")
def test_recorded_embeddings_agree_with_their_labels():
    labels = {label["id"]: label for label in map(json.loads, (HOSTS / "labels.jsonl").read_bytes().splitlines())}
    lines = map(json.loads, gzip.decompress((HOSTS / "embeddings.jsonl.gz").read_bytes()).splitlines())
    labelled = [(line["request"], line["response"], labels[line["id"]]) for line in lines if line["id"] in labels]
    assert len(labelled) > 100
    for sent, got, label in labelled:
        exchange = embedding(got["body"].encode(), sent["body"].encode(), sent["url"], got["headers"])
        request = read_request(exchange)
        reply = read_reply(exchange, request)
        found = (reply.outcome, request.model, reply.billing and reply.billing.usage.input)
        model = label["requested_model"] and label["requested_model"].split(":123456789012:")[-1]
        assert found == ("delivered", model, label["input"]), label["id"]
