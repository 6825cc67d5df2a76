"""A request in any format as the parts that a model reads in order, and keyed hashes of its prefixes.

Bytes are hashed as they were sent, less their cache markers, which move on with each turn.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import log
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from pytest_inferock.core.hashing import Hasher
from pytest_inferock.records.asked import NO_PART, OUTLINE_CHARACTERS, SYSTEM, TOOLS
from pytest_inferock.wire.contents import Contents, digest_of, items_of, members_of

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_MESSAGE_FIELDS = ("messages", "input", "contents")
# These say who asked, and change no reply.
_END_USER = ("user", "safety_identifier")
_BOOKKEEPING = (*_END_USER, "metadata", "requestMetadata", "store")
# Any other field may be part of what is cached, so a change in it makes another prefix.
_NEVER_CACHED = {
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "inferenceConfig"),
    *("stream", "stream_options", "temperature", "top_p", "top_k", "stop", "stop_sequences"),
    *("generationConfig", "generation_config", "cache_control"),
}
# Quotes inside a JSON string are escaped, so a prompt that only mentions a marker does not match.
_MARKER = re.compile(rb'"(cache_control|cachePoint|prompt_cache_breakpoint)"\s*:\s*(null|\{[^{}]*\})')
_MARKER_KINDS = (b'"ephemeral"', b'"default"', b'"explicit"')
_TOOL_RESULTS = (b'"tool_result"', b'"toolResult"', b'"function_call_output"', b'"tool_call_id"')
# Cuts inside a long text lie at the powers of this, so that texts of unequal length are cut at the same places.
_CUT_RATIO = 1.25
_CUTS = 3
_COMMA = re.compile(rb"\s*,\s*")
_TEMPERATURE = re.compile(rb'"temperature"\s*:\s*(\d+(?:\.\d+)?)')
# What starts a character in UTF-8: "a" for an alphabet's letter, and "c" for Chinese, Japanese or Korean.
_KINDS = {
    b" ": b" ",
    b"a": bytes((*range(65, 91), *range(97, 123), *range(0xC3, 0xE2))),
    b"c": bytes(range(0xE3, 0xEE)),
}
_LETTERS = b"".join(next((kind for kind in _KINDS if byte in _KINDS[kind]), b".") for byte in range(256))
_ESCAPED_CJK = re.compile(rb"\\u[3-9a-cA-C]")


class _Item(Struct):
    role: str | None = None
    type: str | None = None
    content: Raw = Raw(b"null")

    @property
    def is_models(self) -> bool:
        return self.role == "assistant" or (self.type or "").endswith(("reasoning", "_call"))


_item = msgspec.json.Decoder(_Item).decode


class Place(NamedTuple):
    """Where a prefix ends: after so many bytes of one part."""

    part: int
    offset: int


class Marker(NamedTuple):
    place: Place
    # How long the prefix lasts after each use.
    seconds: int
    # It is on its part's last block, after which comes only what closes the part.
    closes: bool = True


class Parts:
    """Tools, then system, then each message.

    `scope` is whatever else tells one cache from another. Without `split`, all the messages are one part.
    """

    def __init__(self, contents: Contents, scope: object, hasher: Hasher, *, split: bool, marked: bool) -> None:
        fields = dict(contents.members)
        if "toolConfig" in fields and "tools" not in fields and _starts(fields["toolConfig"], b"{"):
            config = members_of(fields.pop("toolConfig"))
            fields |= {name if name == "tools" else f"toolConfig.{name}": raw for name, raw in config.items()}
        name = next((name for name in _MESSAGE_FIELDS if name in fields), "")
        tools, system, listed = (_take(fields, names) for names in (("tools",), _SYSTEM_FIELDS, (name,)))
        messages = [listed]
        if not listed.startswith(b"["):
            digests = [digest_of(listed)]
        else:
            # The recount has already hashed each message.
            items = contents.items(name)
            digests = [digest for _, digest in items]
            if split:
                messages = [bytes(raw) for raw, _ in items]
            else:
                digests = [digest_of(b"".join(digests))]
        if split and not system:
            leading = next((n for n, raw in enumerate(messages) if _read(raw).role not in ("system", "developer")), 0)
            system = messages[0] if leading == 1 else b"[%b]" % b",".join(messages[:leading]) if leading else b""
            del messages[:leading], digests[:leading]

        self._hasher = hasher
        self.markers: list[Marker] = []
        self._parts = [tools, system, *messages]
        self._digests = [digest_of(tools), digest_of(system), *digests]
        for number, part in enumerate(self._parts if marked else ()):
            if (unmarked := self._unmarked(number, part)) is not part:
                self._parts[number], self._digests[number] = unmarked, digest_of(unmarked)
        self.end = self.end_of(len(self._parts) - 1)
        # At the top level, it marks the whole prompt.
        if "cache_control" in fields and (seconds := _seconds(b"cache_control", bytes(fields["cache_control"]))):
            self.markers.append(Marker(self.end, seconds))

        # A provider may send each end user's requests to another machine's cache.
        self.end_user = b"".join(fields.get(name, b"") for name in _END_USER)
        written = {name: b'"%b":%b' % (name.encode(), raw) for name, raw in sorted(fields.items())}
        written = {name: text for name, text in written.items() if name not in _BOOKKEEPING}
        self.settings = b",".join(text for name, text in written.items() if name not in _NEVER_CACHED)
        self.options = b",".join(text for name, text in written.items() if name in _NEVER_CACHED)
        self._scope = digest_of(msgspec.json.encode(scope) + self.settings)

    @property
    def temperature(self) -> float | None:
        found = _TEMPERATURE.search(self.options)
        return float(found[1]) if found else None

    def hash(self, place: Place, salt: bytes = b"") -> str:
        part = self._parts[place.part]
        last = self._digests[place.part] if place.offset == len(part) else digest_of(part[: place.offset])
        return self._hasher.short(b"".join((self._scope, *self._digests[: place.part], last, salt)))

    def outline(self, parts: int) -> str:
        """A tiny hash of the scope, and of each of the first parts by itself."""
        pairs = [(True, self._scope), *zip(self._parts[:parts], self._digests, strict=False)]
        return "".join(self._hasher.short(digest, OUTLINE_CHARACTERS) if part else NO_PART for part, digest in pairs)

    def size(self, place: Place) -> int:
        return sum(map(len, self._parts[: place.part])) + place.offset

    def words(self, places: list[Place]) -> Iterator[int]:
        """How many words come before each of these places, which are in order."""
        total, at = 0, Place(0, 0)
        for place in places:
            for number in range(at.part, place.part + 1):
                start, end = at.offset if number == at.part else 0, place.offset if number == place.part else None
                total += _words(self._parts[number][start:end])
            at = place
            yield total

    def end_of(self, part: int) -> Place:
        return Place(part, len(self._parts[part]))

    def previous_turn(self) -> Place | None:
        """Where the request before this one ended, if this one goes on with a conversation."""
        answered = False
        for number in range(self.end.part, SYSTEM, -1):
            if _read(self._parts[number]).is_models:
                answered = True
            elif answered:
                return self.end_of(number)
        return None

    def ends_with_tool_result(self) -> bool:
        return any(name in self._parts[-1] for name in _TOOL_RESULTS)

    def likely_shared(self, previous_turn: Place | None) -> set[Place]:
        """Where a prefix that other requests share tends to end."""
        last = self.end.part
        between = (previous_turn.part,) if previous_turn else (SYSTEM + 1, last - 1)
        places = {self.end_of(part) for part in (TOOLS, SYSTEM, *between, last) if part <= last}
        places.update(Place(SYSTEM, end) for _, end in _blocks(self._parts[SYSTEM])[:-1][:1])
        places.update(Place(last, end) for _, end in _blocks(self._parts[last])[-2:-1])
        # A template, or a document, is often in one string with what changes.
        for part in (SYSTEM,) if previous_turn else (SYSTEM, last):
            if (size := len(self._parts[part])) > self.size(self.end) / 2:
                longest = int(log(size, _CUT_RATIO))
                places.update(Place(part, int(_CUT_RATIO ** (longest - n))) for n in range(_CUTS))
        return {place for place in places if place.offset}

    def _unmarked(self, number: int, part: bytes) -> bytes:
        if b"cache" not in part or not _MARKER.search(part):
            return part
        kept, done = bytearray(), 0
        found: list[tuple[int, int]] = []
        last_end = 0
        for start, end in _blocks(part) or [(0, len(part))]:
            block, seconds = _without_markers(part[start:end])
            # Bedrock's marker is a block of its own.
            if block.strip(b"{} \t\r\n"):
                kept += part[done:start] + block
            done, last_end = end, len(kept)
            if seconds:
                found.append((last_end, seconds))
        rest, seconds = _without_markers(part[done:])
        kept += rest
        found += [(last_end, seconds)] if seconds else []
        self.markers += (Marker(Place(number, end), lasts, end == last_end) for end, lasts in found)
        return bytes(kept)


def _words(text: bytes) -> int:
    """Those that follow a space. In a script with no spaces, two characters make at least one token."""
    kinds = text.translate(_LETTERS)
    words, characters = kinds.count(b" a"), kinds.count(b"c")
    if b"\\u" in text:
        words += text.count(b" \\u0")
        characters += len(_ESCAPED_CJK.findall(text))
    return words + characters // 2


def _starts(raw: Raw, start: bytes) -> bool:
    return memoryview(raw)[:1] == start


def _take(fields: dict[str, Raw], names: tuple[str, ...]) -> bytes:
    found = next((bytes(fields.pop(name)) for name in names if name in fields), b"")
    return b"" if found == b"null" else found


def _read(message: bytes) -> _Item:
    with suppress(ValueError):
        return _item(message)
    return _Item()


def _blocks(part: bytes) -> list[tuple[int, int]]:
    """Where each item of a list, or each block of a message's content, starts and ends."""
    listed = part if part.startswith(b"[") else bytes(_read(part).content)
    if not listed.startswith(b"["):
        return []
    spans, end = [], part.find(listed) + 1
    for block in items_of(listed):
        # Only a comma and white space lie between two blocks.
        start = part.index(memoryview(block)[:1], end)
        end = start + len(block)
        spans.append((start, end))
    return spans


def _without_markers(block: bytes) -> tuple[bytes, int]:
    """With the lifetime that the last of them asks for, or 0 if it has none."""
    kept, done, seconds = [], 0, 0
    for marker in _MARKER.finditer(block) if b"cache" in block else ():
        lasts = _seconds(marker[1], marker[2])
        if lasts or marker[2] == b"null":
            before, comma = block[done : marker.start()], _COMMA.match(block, marker.end())
            kept.append(before if comma else before.rstrip().removesuffix(b","))
            done, seconds = (comma or marker).end(), lasts or seconds
    return b"".join((*kept, block[done:])), seconds


def _seconds(name: bytes, value: bytes) -> int:
    """0 for what only has a marker's name, such as a property in a tool's schema."""
    if not any(kind in value for kind in _MARKER_KINDS):
        return 0
    return 3600 if b'"1h"' in value else 1800 if name == b"prompt_cache_breakpoint" else 300
