"""Decodes a body, within limits on its size and on the memory that parsing it takes."""

from pytest_inferock.records.exchange import MAX_BODY_BYTES
from pytest_inferock.wire.errors import TOO_LARGE, Corrupt, OverLimit

# Parsed JSON takes far more memory than its text. A stream of 128,000 tokens uses under half of each limit.
MAX_OBJECTS = 1_000_000
MAX_SEPARATORS = 5_000_000
MAX_ENCODINGS = 3
ENCODINGS = frozenset({"gzip", "x-gzip", "deflate", "br", "zstd"})

TOO_DEEP = "a body nests JSON deeper than Python's recursion limit allows"


def encodings_of(content_encoding: str) -> list[str]:
    return [name for name in map(str.strip, content_encoding.lower().split(",")) if name not in ("", "identity")]


def decoded(body: bytes, headers: dict[str, str], compressed: bool) -> bytes:
    """The body as its reader would see it. A compressed body that was cut gives what arrived of it."""
    body = inflated(body, headers, compressed)
    if len(body) > MAX_BODY_BYTES:
        raise OverLimit(TOO_LARGE)
    if len(body) > MAX_OBJECTS and max(body.count(b"{"), body.count(b"[")) > MAX_OBJECTS:
        raise OverLimit(f"a body is over the limit of {MAX_OBJECTS:,} JSON objects or arrays")
    if len(body) > MAX_SEPARATORS and body.count(b",") + body.count(b"\n") + body.count(b"\r") > MAX_SEPARATORS:
        raise OverLimit(f"a body is over the limit of {MAX_SEPARATORS:,} values and lines")
    return body


def inflated(body: bytes, headers: dict[str, str], compressed: bool) -> bytes:
    """Within the limit on size, but not yet held to those on what it takes to parse."""
    if not (compressed and body and (encodings := encodings_of(headers.get("content-encoding", "")))):
        return body
    from pytest_inferock.wire.decompression import Decompressor

    if len(encodings) > MAX_ENCODINGS or not ENCODINGS.issuperset(encodings):
        raise OverLimit("a body has a content-encoding other than gzip, deflate, br or zstd")
    output = bytearray()
    try:
        for piece in Decompressor(encodings).feed(body):
            output += piece
    except Corrupt:
        # Clients ignore stray bytes after the end. With nothing decoded, the reply is unreadable, as for the caller.
        return bytes(output) or body
    return bytes(output)
