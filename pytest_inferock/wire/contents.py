"""All that a request's body could put before the model, piece by piece, in any format.

Everything is taken, keys and unknown fields included, so that a field we have never seen cannot look like an overcount.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Raw

from pytest_inferock.records.counts import Unseen

# A piece, unparsed, and its `digest_of`.
Source = tuple[Raw, bytes]

# The values stay unparsed, so a long prompt is only skipped.
members_of = msgspec.json.Decoder(dict[str, Raw]).decode
items_of = msgspec.json.Decoder(list[Raw]).decode

# Members that make a host fetch or add input, beyond the tools and stored context that the adapters know.
_ADDS_INPUT: dict[str, Unseen] = {
    "data_sources": "provider_tools",
    "enable_search": "provider_tools",
    "plugins": "provider_tools",
    "search_parameters": "provider_tools",
    "preset": "stored_context",
    "promptVariables": "stored_context",
}
_TOKEN_IDS = re.compile(rb"[\[\s]+\d")
_OFF = (b"null", b"false", b"[]", b"{}")
_ENCRYPTED_KEYS = frozenset(("encrypted_content", "thoughtSignature", "thought_signature", "redactedContent"))
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_MEDIA_TYPE_KEYS = ("media_type", "mimeType", "mime_type")
# OpenAI writes a tool as a short type, without these words, and leaves out a call's ids.
_TOOL_WORDS = frozenset(("type", "function", "parameters"))
_ID_KEYS = ("id", "call_id", "tool_call_id")
# References can multiply a schema without limit. Following them may cost this many times the piece's own size.
_MOST_GROWTH = 16


class Piece:
    """One message, tool or setting."""

    def __init__(self, source: Raw, *, without_images: bool) -> None:
        self.strings: list[str] = []
        # Other hosts may write these, and OpenAI does not.
        self.optional: list[str] = []
        # Lists' values and descriptions' lines, each of which a provider writes with a mark of its own.
        self.marks = 0
        self.unseen: Unseen | None = None
        self._without_images = without_images
        self._definitions: dict[str, Any] = {}
        self._references: list[str] = []
        self._size = 0
        node = msgspec.json.decode(source)
        self._is_tool = isinstance(node, dict) and node.get("type") == "function"
        self._add(node)
        self._most_size = len(source) * _MOST_GROWTH
        self._follow_references(())

    def _add(self, node: Any) -> None:
        if isinstance(node, dict):
            self._add_object(node)
        elif isinstance(node, list):
            for item in node:
                self.marks += not isinstance(item, dict)
                self._add(item)
        else:
            self.strings.append(text := str(node))
            self._size += len(text) + 1

    def _add_object(self, node: dict[str, Any]) -> None:
        if node.get("type") in _ENCRYPTED_TYPES:
            self.unseen = "encrypted_reasoning"
        for key, value in node.items():
            (self.optional if self._is_tool and key in _TOOL_WORDS else self.strings).append(key)
            self._size += len(key) + 1
            if isinstance(value, str):
                if key in _ID_KEYS and value.startswith("call_"):
                    self.optional.append(value)
                    continue
                if value and (key in _ENCRYPTED_KEYS or (key == "signature" and _is_reasoning(node, value))):
                    self.unseen = "encrypted_reasoning"
                    continue
                if self._without_images and _is_image(node, key, value):
                    continue
                if key == "$ref":
                    self._references.append(value.rpartition("/")[2])
                elif key == "description":
                    self.marks += value.count("\n")
            elif key == "enum" and isinstance(value, list):
                # Quotes and a bar take half as much again as another list's marks.
                self.marks += (len(value) + 1) // 2
            elif key in ("$defs", "definitions") and isinstance(value, dict):
                self._definitions |= value
            self._add(value)

    def _follow_references(self, inside: tuple[str, ...]) -> None:
        """A provider may write a definition out at each place that refers to it."""
        names, self._references = self._references, []
        for name in names:
            if self._size > self._most_size:
                self.unseen = "unreadable"
                return
            if name in self._definitions and name not in inside:
                self._add(self._definitions[name])
                self._follow_references((*inside, name))


def _is_reasoning(node: dict[str, Any], signature: str) -> bool:
    """A caller's own data may have a field called signature too."""
    return len(signature) >= 64 or "text" in node or str(node.get("type")).startswith(("th", "reasoning"))


def _is_image(node: dict[str, Any], key: str, value: str) -> bool:
    if key == "data":
        return any(str(node.get(name)).startswith("image/") for name in _MEDIA_TYPE_KEYS)
    return key in ("url", "image_url") and value.startswith("data:image/")


def digest_of(data: bytes | Raw) -> bytes:
    """It has no key, so it may be stored only through the Hasher."""
    return sha256(data).digest()


class Contents:
    """Reads a body when first asked, and only once. Raises ValueError or RecursionError if it is no JSON object."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._lists: dict[str, list[Source]] = {}

    @cached_property
    def members(self) -> dict[str, Raw]:
        return members_of(self._body)

    def items(self, name: str) -> list[Source]:
        """Of a member that is a list."""
        if name not in self._lists:
            self._lists[name] = [(item, digest_of(item)) for item in items_of(self.members[name])]
        return self._lists[name]

    @property
    def unseen(self) -> Unseen | None:
        asked = _ADDS_INPUT.keys() & self.members.keys()
        return next((_ADDS_INPUT[name] for name in sorted(asked) if bytes(self.members[name]) not in _OFF), None)

    def sources(self) -> Iterator[Source]:
        """A message that is sent again has the same bytes."""
        for name, member in self.members.items():
            start = memoryview(member)[0]
            if name == "input" and _TOKEN_IDS.match(member):
                # A text with as many tokens.
                text = Raw(b'"%b"' % (b" a" * (bytes(member).count(b",") + 1)))
                yield text, digest_of(text)
            elif start == ord("["):
                yield from self.items(name)
            elif start in b'{"' and name != "model":
                yield member, digest_of(member)
