"""Counts tokens locally. Each vocabulary is loaded once in a process, when it is first needed."""

import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import msgspec

from pytest_inferock.grading.tokens.vocabularies import VOCABULARIES, Name, is_cached

Counter = Callable[[str], int]

# tiktoken's download has no time limit of its own.
_DOWNLOAD_WAIT_S = 30
# One unbroken run of letters costs a tokenizer more than linear time.
_LONGEST_PIECE = 8192
_GPT2_SPLIT = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
_loading = threading.Lock()


class Tokenizers:
    def __init__(self, *, may_download: bool) -> None:
        self._may_download = may_download
        self._counters: dict[Name, Counter | None] = {}

    def get(self, name: Name) -> Counter | None:
        """A function from text to its number of tokens, or None if the vocabulary cannot be had."""
        if name not in self._counters:
            with _loading:
                if name not in self._counters:
                    found = is_cached(name) or (self._may_download and _download(name))
                    self._counters[name] = _counter(name) if found else None
        return self._counters[name]


@lru_cache(maxsize=1024)
def openai_vocabulary(model: str) -> Name | None:
    """By tiktoken's own mapping. None for a family that it does not know."""
    from tiktoken.model import encoding_name_for_model

    with suppress(KeyError):
        # Its own rule for fine-tunes takes gpt-4.1's for gpt-4's.
        mapped = encoding_name_for_model(model.removeprefix("ft:").partition(":")[0])
        return next((name for name in VOCABULARIES if name == mapped), None)
    return None


def _download(name: Name) -> bool:
    from tiktoken.load import read_file_cached

    def fetch() -> None:
        # Whatever stops it, the file is then missing and the receipt says how to get it.
        with suppress(Exception):
            read_file_cached(*VOCABULARIES[name])

    thread = threading.Thread(target=fetch, name="inferock-vocabulary", daemon=True)
    thread.start()
    thread.join(_DOWNLOAD_WAIT_S)
    return is_cached(name)


@cache
def _counter(name: Name) -> Counter:
    from tiktoken import Encoding

    made_of = _claude() if name == "claude" else getattr(import_module("tiktoken_ext.openai_public"), name)()
    encode = Encoding(**made_of).encode_ordinary
    # tiktoken encodes with a copy of its own, and this one takes up to 30 MB.
    made_of["mergeable_ranks"].clear()

    def count(text: str) -> int:
        if name == "claude":
            text = unicodedata.normalize("NFKC", text)
        if len(text) <= _LONGEST_PIECE:
            return len(encode(text))
        return sum(len(encode(piece)) for piece in _pieces(text))

    return count


def _pieces(text: str) -> Iterator[str]:
    """Cut before a space, where a token ends anyway."""
    start = 0
    while len(text) - start > _LONGEST_PIECE:
        space = text.rfind(" ", start + _LONGEST_PIECE // 2, start + _LONGEST_PIECE)
        end = space if space > 0 else start + _LONGEST_PIECE
        yield text[start:end]
        start = end
    yield text[start:]


class _Model(msgspec.Struct):
    vocab: dict[str, int]


class _TokenizerFile(msgspec.Struct):
    model: _Model


def _claude() -> dict[str, Any]:
    from tiktoken.load import read_file_cached

    vocab = msgspec.json.decode(read_file_cached(*VOCABULARIES["claude"]), type=_TokenizerFile).model.vocab
    # GPT-2's alphabet writes each unprintable byte as a character from U+0100 up.
    moved = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    to_byte = {256 + position: byte for position, byte in enumerate(moved)}
    ranks = {token.translate(to_byte).encode("latin-1"): rank for token, rank in vocab.items()}
    return {"name": "claude", "pat_str": _GPT2_SPLIT, "mergeable_ranks": ranks, "special_tokens": {}}
