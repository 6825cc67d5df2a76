import pytest

from tests.support.provider import LoopbackProvider
from tests.support.recordings import audit
from tests.support.watch import run_project

OF_RUN = {"suite": "module", "env": "ci"}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with LoopbackProvider() as server, LoopbackProvider() as own_service:
        aws = {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{server.url}/bedrock",
            "AWS_ACCESS_KEY_ID": "AKIAMADEUPFORTESTS00",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret-for-tests",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        run = run_project(
            tmp_path_factory.mktemp("labelled"),
            server,
            "--inferock-label=env=ci,suite=option",
            project="labelled",
            files={"pyproject.toml": '[tool.inferock]\nlabel_fields = ["user"]'},
            env={**aws, "OWN_SERVICE": own_service.url},
        )
    return run, server, own_service


def test_the_header_labels_the_calls_of_every_library(watched):
    run, _, _ = watched
    assert list(run.failures) == ["test_bad_marker"], run.output
    expected = {
        **dict.fromkeys(("httpx", "urllib", "aiohttp", "own_transports", "recorded_and_replayed"), 2),
        **dict.fromkeys(("openai", "anthropic_and_its_free_count", "requests", "boto3", "signed"), 1),
    }
    for test, calls in expected.items():
        found = [(call.outcome, call.labels) for call in run.calls_of(f"test_{test}")]
        assert found == [("delivered", {**OF_RUN, "team": "search"})] * calls, test


def test_a_provider_gets_the_header_only_where_a_signature_needs_it(watched):
    run, server, _ = watched
    (leaked,) = (request for request in server.requests if "x-inferock-labels" in request.headers)
    assert "signature-input" in leaked.headers
    assert "the request's signature covered it" in " ".join(run.receipt["notes"])
    assert {"DELETE", "POST"} == {request.method for request in server.requests}
    assert any("count_tokens" in request.path for request in server.requests)


def test_an_aws_signature_leaves_the_header_out(watched):
    (request,) = (request for request in watched[1].calls if request.provider == "bedrock")
    signed = request.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    assert "host" in signed
    assert set(signed) <= set(request.headers)


def test_a_cassette_keeps_the_header_for_an_audit(watched):
    assert [call.labels for call in audit(watched[0].folder / "cassette.yaml").calls] == [{"team": "search"}]


def test_the_users_own_service_still_gets_the_header(watched):
    assert [request.headers["x-inferock-labels"] for request in watched[2].requests] == ["team=search"]


def test_a_marker_outranks_the_option_and_a_field_outranks_the_marker(watched):
    run, _, _ = watched
    assert [call.labels for call in run.calls_of("test_marker")] == [{**OF_RUN, "team": "поиск", "user": "u-7"}]
    assert "as in team=search" in run.failures["test_bad_marker"]
    assert not run.calls_of("test_bad_marker")
