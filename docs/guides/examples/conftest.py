import os

import pytest

# The SDK wants a key, even when a cassette answers.
os.environ.setdefault("OPENAI_API_KEY", "not-a-key")


@pytest.fixture(scope="session")
def vcr_config():
    secrets = ["authorization", "api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token"]
    return {"match_on": ["method", "uri", "body"], "filter_headers": secrets, "filter_query_parameters": ["key"]}
