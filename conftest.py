import gc
import os
import signal
from unittest import mock

import certifi
import pytest
from hypothesis import settings

from tests.support.environment import isolate

pytest_plugins = ["pytester", "pytest_inferock.plugin.entry"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# Under `&` or nohup these are ignored, and so would be by the processes that tests send them to.
for _name in ("SIGINT", "SIGHUP", "SIGQUIT"):
    if hasattr(signal, _name) and signal.getsignal(getattr(signal, _name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, _name), signal.default_int_handler)


def pytest_collection_finish():
    # Otherwise each full collection scans the SDKs' many classes again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def _no_outside_influence():
    with mock.patch.dict(os.environ):
        isolate(os.environ)
        yield


@pytest.fixture(autouse=True, scope="session")
def _one_certificate(request, _no_outside_influence, tmp_path_factory):
    """Every HTTP client takes 25 ms to load the usual ones, which only installers and live tests need."""
    if not any(item.get_closest_marker(name) for item in request.session.items for name in ("program", "live")):
        first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
        (path := tmp_path_factory.mktemp("trust") / "one.pem").write_text(first + end)
        os.environ["SSL_CERT_FILE"] = str(path)


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("INFEROCK_HOME", str(tmp_path_factory.mktemp("inferock") / "home"))
