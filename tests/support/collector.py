"""An OTLP collector on loopback, which decodes the real protobuf."""

import gzip
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {each.key: _value(each.value) for each in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return list(map(_value, value.array_value.values)) if kind == "array_value" else getattr(value, kind)


@contextmanager
def dead_port():
    """The variable for a port that is ours, where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{reserved.getsockname()[1]}"}


class LoopbackCollector:
    """`status` is its answer, and can be changed. With None it takes each request and never answers."""

    def __init__(self, status=200):
        self.status = status
        self.requests, self.spans, self.resource, self.received = [], [], {}, b""
        self._closing = threading.Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}"}
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def attributes(self):
        return [plain(span.attributes) for span in self.spans]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        owner, body = self.server.owner, self.rfile.read(int(self.headers["content-length"]))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        status = owner.status
        owner.requests.append((self.path, self.headers))
        if status is None:
            owner._closing.wait()
            return
        if status == 200:
            owner.received += body
            for part in ExportTraceServiceRequest.FromString(body).resource_spans:
                owner.resource = plain(part.resource.attributes)
                owner.spans += [span for scope in part.scope_spans for span in scope.spans]
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()
