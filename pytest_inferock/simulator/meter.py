"""Correct usage: token counts, a prefix cache, and the charge that a reply may state."""

from collections.abc import Callable

from pytest_inferock.core.names import Provider, Wire
from pytest_inferock.core.settings import Settings
from pytest_inferock.grading.tokens.counting import Tokenizers, openai_vocabulary
from pytest_inferock.pricing.book import PriceBook
from pytest_inferock.pricing.rates import Unpriced
from pytest_inferock.providers.catalog import family_of
from pytest_inferock.records.call import Usage
from pytest_inferock.records.request import Request

# Current Claude models count this much more than the local tokenizer.
CLAUDE_SLOPE = 1.3
INPUT_OVERHEAD = 7

_CHARACTERS_PER_TOKEN = 4
_CLAUDE_OUTPUT_OVERHEAD = 3
_LEAST_CACHED_TOKENS = 1024
_CACHE_BLOCK = 512
_MOST_CACHE_BLOCKS = 100_000


class Meter:
    def __init__(self, settings: Settings, hidden_tokens: int = 0) -> None:
        self._hidden_tokens = hidden_tokens
        self._tokenizers = Tokenizers(may_download=False)
        self._prices = PriceBook(settings)
        # The tokens of each prefix, as they were first counted.
        self._cached: dict[int, int] = {}

    def input_tokens(self, provider: Provider, request: Request) -> int:
        count = self._counter(provider, request.model or "")
        schemas = [request.output_schema, *(tool.schema for tool in request.tools.values())]
        declared = sum(len(schema.source) for schema in schemas if schema) // _CHARACTERS_PER_TOKEN
        return sum(map(count, request.texts)) + declared + INPUT_OVERHEAD + self._hidden_tokens

    def output_tokens(self, provider: Provider, model: str, text: str) -> int:
        overhead = _CLAUDE_OUTPUT_OVERHEAD if family_of(provider, model) == "claude" else 0
        return self._counter(provider, model)(text) + overhead

    def usage(self, provider: Provider, wire: Wire, request: Request, output: int) -> Usage:
        tokens = self.input_tokens(provider, request)
        needs_marker = wire == "anthropic_messages" or family_of(provider, request.model) == "claude"
        if tokens < _LEAST_CACHED_TOKENS or (needs_marker and not request.cache_ttl):
            return Usage(input=tokens, output=output)
        read, held = self._cache(provider, request, tokens)
        cache_read = read if read >= _LEAST_CACHED_TOKENS else 0
        cache_write = held - cache_read if request.cache_ttl else 0
        return Usage(input=tokens, cache_read=cache_read, cache_write=cache_write, output=output)

    def cost(self, provider: Provider, model: str, usage: Usage) -> float:
        try:
            return float(self._prices.cost(provider, model, usage))
        except Unpriced:
            # A dollar for a million tokens: this wire always states a charge.
            return (usage.input + usage.output) / 1e6

    def _counter(self, provider: Provider, model: str) -> Callable[[str], int]:
        """With no vocabulary it estimates, and then nothing on this machine can recount it either."""
        if family_of(provider, model) == "claude":
            local = self._tokenizers.get("claude") or _estimate
            return lambda text: round(CLAUDE_SLOPE * local(text))
        if family_of(provider, model) == "gpt":
            return self._tokenizers.get(openai_vocabulary(model) or "o200k_base") or _estimate
        return _estimate

    def _cache(self, provider: Provider, request: Request, tokens: int) -> tuple[int, int]:
        """How many of the tokens were in the cache, and how many are in it now."""
        text = "".join(request.texts)
        prefix, prefixes = hash((provider, request.model)), []
        for end in range(_CACHE_BLOCK, len(text), _CACHE_BLOCK):
            prefix = hash((prefix, text[end - _CACHE_BLOCK : end]))
            prefixes.append(prefix)
        if len(self._cached) > _MOST_CACHE_BLOCKS:
            self._cached.clear()
        read = held = 0
        for number, prefix in enumerate(prefixes, 1):
            found = prefix in self._cached
            held = max(held, min(tokens, self._cached.setdefault(prefix, tokens * number * _CACHE_BLOCK // len(text))))
            read = held if found else read
        return read, held


def _estimate(text: str) -> int:
    return -(-len(text) // _CHARACTERS_PER_TOKEN)
