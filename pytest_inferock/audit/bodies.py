"""Reads bodies and headers in the forms that recorders write them."""

import json
import re
import zlib
from base64 import b64decode
from typing import Any

from pytest_inferock.audit.limits import Unreadable
from pytest_inferock.wire.bodies import inflated
from pytest_inferock.wire.errors import OverLimit

_SNIFFED_BYTES = 128
_CONTROL_CODE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Recorders keep content-encoding on bodies that they decompressed, and scrub it from ones that they did not.
_SIGNATURES = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x78": "deflate"}
# Firefox keeps only the first mebibyte of a body.
_BROWSER_CUT = 2**20 - 4


def headers_of(written: Any) -> dict[str, str]:
    """From a mapping to values or to lists of them, or a list of HAR objects, pairs or raw lines."""
    pairs = written.items() if isinstance(written, dict) else map(_pair, written) if isinstance(written, list) else ()
    headers = {}
    for name, value in pairs:
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, bytes):
            first = first.decode("latin-1")
        if isinstance(first, str | int):
            headers[str(name).lower()] = str(first).strip()
    return headers


def _pair(header: Any) -> tuple[Any, Any]:
    match header:
        case {"name": name, "value": value} | [str(name), value]:
            return name, value
        case str():
            return header.partition(":")[::2]
    return "", None


def cassette_body(written: Any) -> bytes:
    match written:
        case None | {"type": "none"}:
            return b""
        case str() | bytes():
            return _bytes(written)
        case {"base64_string": str(text)} if text:
            return b64decode(text)
        case {"string": inner}:
            return cassette_body(inner)
        # Cassetter names the kind of content.
        case {"type": "binary", "content": str(text)}:
            return bytes.fromhex(text)
        case {"type": "text" | "json", "content": inner}:
            return cassette_body(inner)
        # vcrpy writes a BytesIO and an iterator as Python objects.
        case {"state": [bytes(content), *_]}:
            return content
        case {"args": [list(chunks), *_]} | list(chunks) if all(isinstance(chunk, str | bytes) for chunk in chunks):
            return b"".join(map(_bytes, chunks))
    return json_body(written)


def json_body(parsed: Any) -> bytes:
    return _bytes(json.dumps(parsed, ensure_ascii=False))


def har_body(content: dict[str, Any]) -> bytes:
    """Empty if the body was not saved, or only in part."""
    text, size = content.get("text") or "", content.get("size")
    in_hex = content.get("_isBinary")
    if in_hex or content.get("encoding") == "base64":
        # Polly.JS writes a list of chunks, each encoded by itself.
        chunks = json.loads(text) if text[:1] == "[" else [text]
        return b"".join(map(bytes.fromhex if in_hex else b64decode, chunks))
    body = cassette_body(text)
    return b"" if isinstance(size, int) and _BROWSER_CUT <= len(body) < size else body


def plain(body: bytes) -> bytes:
    """Text or a Bedrock stream, decompressed if need be. Other bytes are the recorder's fault, not the provider's."""
    if _is_plain(body):
        return body
    encoding = next((name for signature, name in _SIGNATURES.items() if body.startswith(signature)), "br")
    try:
        body = inflated(body, {"content-encoding": encoding}, compressed=True)
    except OverLimit as limit:
        raise Unreadable(str(limit)) from None
    if not (body and _is_plain(body)):
        raise Unreadable("a body is neither text nor whole compressed data; record it again")
    return body


def _is_plain(body: bytes) -> bool:
    # A Bedrock stream opens with two lengths and their checksum.
    if body[8:12] == zlib.crc32(body[:8]).to_bytes(4):
        return True
    start = body[:_SNIFFED_BYTES]
    # The last character may have been cut in two.
    return not _CONTROL_CODE.search(start) and (start.isascii() or "\ufffd" not in start.decode(errors="replace")[:-1])


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="replace")
