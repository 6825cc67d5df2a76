"""Reads a binary event stream as JSON events, like those of any other stream."""

import re
import struct
from collections.abc import Iterator
from typing import Any, cast

from pytest_inferock.core.encoding import to_json
from pytest_inferock.core.errors import needs_extra
from pytest_inferock.wire.bodies import decoded
from pytest_inferock.wire.errors import Corrupt, OverLimit
from pytest_inferock.wire.shapes import NotAnObject, Shape, parse

# A frame's lengths, and then the name of its first header.
OPENING = re.compile(rb"\x00.{11,40}?:(?:event|message|content|exception|error)-", re.DOTALL)
NEEDS_BOTOCORE = needs_extra("reading a Bedrock stream", "bedrock").removesuffix(".")
# botocore copies what is left of its buffer after each frame.
_PIECE = 2**16


class _Payload(Shape, rename={"event": "bytes", "status": "originalStatusCode"}):
    event: bytes | None = None
    message: str | None = None
    status: int | None = None


def framed_events(body: bytes) -> Iterator[bytes]:
    """Raises Corrupt at a frame that fails its checksum. A last frame that was cut is left out."""
    try:
        from botocore.eventstream import EventStreamBuffer, ParserError
    except ImportError:
        raise OverLimit(NEEDS_BOTOCORE) from None
    frames = EventStreamBuffer()
    for start in range(0, len(body), _PIECE):
        frames.add_data(body[start : start + _PIECE])
        try:
            for frame in frames:
                yield _event(cast(dict[str, Any], frame.headers), frame.payload)
        except (ParserError, struct.error, KeyError, UnicodeDecodeError):
            raise Corrupt from None


def _event(headers: dict[str, Any], payload: bytes) -> bytes:
    name = headers.get(":event-type")
    if name not in (None, "chunk"):
        return b"{%b:%b}" % (to_json(str(name)), payload)
    try:
        inside = parse(payload, _Payload, [])
    except NotAnObject:
        inside = _Payload()
    if kind := headers.get(":exception-type") or headers.get(":error-code"):
        message = inside.message or str(headers.get(":error-message", ""))
        return to_json({"error": {"type": str(kind), "message": message, "code": inside.status}})
    # InvokeModel wraps the vendor's own event in base64, which hid it from the limits on a body.
    return decoded(inside.event or b"", {}, compressed=False)
