"""The OpenTelemetry SDK and its OTLP exporter, under a tracer provider of our own that is never the global one."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from threading import get_ident

from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context, attach, detach, set_value
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import SpanKind, StatusCode

from pytest_inferock import __version__
from pytest_inferock.core.errors import SettingsError
from pytest_inferock.core.settings import is_http_url
from pytest_inferock.recording.otel.spans import attributes_of, error_of, name_of
from pytest_inferock.records.call import Call
from pytest_inferock.store.selection import microseconds


class Collector:
    """Making one reads the OTEL_ variables, or raises SettingsError. Only one thread may send."""

    def __init__(self) -> None:
        _check_variables()
        # Why the batch that is being sent has not got through so far.
        self.trouble: str | None = None
        self._finished = InMemorySpanExporter()
        complaints: list[logging.LogRecord] = []
        try:
            with _log_taken("opentelemetry.util.re", complaints.append):
                self._exporter = OTLPSpanExporter()
            # A sampler that was meant for the user's own traces would leave every sum of costs short.
            provider = TracerProvider(ALWAYS_ON, _resource(), shutdown_on_exit=False)
        except Exception as error:
            raise SettingsError(
                f"OpenTelemetry could not be set up ({type(error).__name__}). Check the OTEL_ variables."
            ) from None
        if complaints:
            raise SettingsError(f"{_setting('HEADERS')[0]} must be written name=value,name=value, URL-encoded.")
        provider.add_span_processor(SimpleSpanProcessor(self._finished))
        self._tracer = provider.get_tracer("pytest_inferock", __version__)

    def send(self, calls: Sequence[Call], *, simulated: bool) -> bool:
        """Whether the collector took them. It blocks while the exporter retries."""
        self.trouble = None
        # Or the user's own instrumentation would trace the export.
        token = attach(set_value(_SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            for call in calls:
                self._trace(call, simulated)
            with _log_taken(OTLPSpanExporter.__module__, self._hear):
                return self._exporter.export(self._finished.get_finished_spans()) is SpanExportResult.SUCCESS
        except Exception as error:
            self.trouble = type(error).__name__
            return False
        finally:
            self._finished.clear()
            detach(token)

    def _trace(self, call: Call, simulated: bool) -> None:
        start_ns = max(0, microseconds(call.started_at)) * 1000 if call.started_at else time.time_ns()
        attributes = attributes_of(call, simulated=simulated)
        span = self._tracer.start_span(name_of(call), Context(), SpanKind.CLIENT, attributes, start_time=start_ns)
        if error_of(call):
            span.set_status(StatusCode.ERROR)
        span.end(start_ns + (call.timing.elapsed_ms * 10**6 if call.timing else 0))

    def _hear(self, record: logging.LogRecord) -> None:
        """The exporter gives a failure's cause only to its log."""
        self.trouble = next(filter(None, map(_trouble_in, record.args or ())), self.trouble)


@contextmanager
def _log_taken(name: str, hear: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Keeps what this thread logs there from being printed, since it can quote a header or an address with a key."""
    thread, logger = get_ident(), logging.getLogger(name)

    def take(record: logging.LogRecord) -> bool:
        if ours := get_ident() == thread:
            hear(record)
        return not ours

    logger.addFilter(take)
    try:
        yield
    finally:
        logger.removeFilter(take)


def _trouble_in(argument: object) -> str | None:
    if isinstance(argument, int):
        return f"HTTP {argument}"
    if isinstance(argument, Exception):
        return type(argument).__name__
    return next((f"HTTP {status.value}" for status in HTTPStatus if status.phrase == argument), None)


def _setting(suffix: str) -> tuple[str, str]:
    """The variable that decides, and its value."""
    specific = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    name = specific if os.environ.get(specific) else f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, os.environ.get(name, "")


def _check_variables() -> None:
    name, protocol = _setting("PROTOCOL")
    if protocol.strip().lower() not in ("", "http/protobuf"):
        raise SettingsError(
            f"{name} asks for another protocol, and calls are exported only as http/protobuf. Set "
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, and use the collector's HTTP port, usually 4318."
        )
    name, endpoint = _setting("ENDPOINT")
    if endpoint and not is_http_url(endpoint):
        raise SettingsError(f"{name} must be a URL that starts with http:// or https://.")


def _resource() -> Resource:
    found = Resource.create()
    unnamed = str(found.attributes.get(SERVICE_NAME)).startswith("unknown_service")
    return found.merge(Resource({SERVICE_NAME: "inferock"})) if unnamed else found
