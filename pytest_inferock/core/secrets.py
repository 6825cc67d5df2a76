"""Keys that cannot be printed by accident, and redaction of text that might hold one."""

import re
from itertools import count

REDACTED = "[redacted]"

# A shorter value, such as a local server's "none", would be found by chance in ordinary text.
SHORTEST_KEY = 8
# Only shapes that their issuer made recognizable: a prefix, and then the part that is random. Each prefix begins with
# a plain character, which lets `re` skip ahead.
CREDENTIALS = {
    "an Anthropic API key": (r"sk-ant-[a-z]{3,5}\d\d-", r"[\w-]{32,512}"),
    "an OpenRouter API key": (r"sk-or-v1-", r"[0-9a-f]{64}"),
    "an OpenAI project key": (r"sk-(?:proj|svcacct|admin)-", r"[\w-]{32,512}"),
    "an OpenAI API key": (r"sk-", r"[A-Za-z0-9]{40,64}"),
    "a Google API key": (r"AIza", r"[\w-]{35}"),
    "an AWS access key": (r"A[KS]IA", r"[A-Z0-9]{16}"),
    "a GitHub token": (r"g(?:h[pousr]|ithub_pat)_", r"\w{36,255}"),
    "a GitLab token": (r"glpat-", r"[\w-]{20,128}"),
    "a Slack token": (r"xox[abprs]-(?:\d{8,14}-){0,3}", r"[A-Za-z0-9]{24,64}"),
    "a Stripe live key": (r"rk_live_|sk_live_", r"[A-Za-z0-9]{24,255}"),
    # Many ordinary names begin with hf_.
    "a Hugging Face token": (r"hf_(?=[A-Za-z]{16})", r"[A-Za-z]{34}"),
    "a private key": (r"-----BEGIN [A-Z ]{0,12}PRIVATE KEY-----(?:\s|\\[rn]){1,32}", r"[A-Za-z0-9+/]{60,76}"),
}
CREDENTIAL_PREFIX = "|".join(prefix for prefix, _ in CREDENTIALS.values())
# Looser than detection: it also takes a key that is masked or cut, every line of a private key, and whatever is
# in a key's place in a URL or a header.
_KEY_SHAPES = re.compile(
    r"\bsk-[\w*.-]{8,}|\bAQ\.[\w-]{20,}"
    rf"|(?<![A-Za-z0-9])(?:{CREDENTIAL_PREFIX})[\w+/-]{{16,}}(?:(?:\s|\\[rn])+[A-Za-z0-9+/]{{40,}})*"
    r"|(?<=[?&]key=)[^&\s\"']+|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
)
# Each of those shapes holds one of these, which are much quicker to rule out.
_KEY_HINT = re.compile(rf"AQ\.|key=|Bearer |://|{CREDENTIAL_PREFIX}")
# A client may make a new token for each call, and each that is kept slows `redact`.
MOST_SENT_KEYS = 256

_known_values: set[str] = set()
# Each with the turn on which it was last sent.
_sent_keys: dict[str, int] = {}
_turns = count()


class Secret:
    """Hides its value from reprs and tracebacks, and teaches `redact` to remove it."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value
        if len(value) >= SHORTEST_KEY:
            _known_values.add(value)

    def reveal(self) -> str:
        return self._value

    def masked(self) -> str:
        """Enough to tell two keys apart, when the key is long enough to spare it."""
        return f"…{self._value[-4:]}" if len(self._value) >= 24 else "…"

    def __repr__(self) -> str:
        return REDACTED


def note_sent_key(key: str) -> None:
    """Teach `redact` a key that a client sent, for as long as it is among the latest. Safe on any thread."""
    if len(key) >= SHORTEST_KEY:
        _sent_keys[key] = next(_turns)
    if len(_sent_keys) > MOST_SENT_KEYS:
        turns = _sent_keys.copy()
        for old in sorted(turns, key=turns.__getitem__)[:-MOST_SENT_KEYS]:
            _sent_keys.pop(old, None)


def redact(text: str) -> str:
    """Remove every Secret, the latest keys that were sent, and anything shaped like a key."""
    if found := [value for value in (*_known_values, *_sent_keys) if value in text]:
        # The longest first, since one key may hold another.
        for value in sorted(found, key=len, reverse=True):
            text = text.replace(value, REDACTED)
    return _KEY_SHAPES.sub(REDACTED, text) if _KEY_HINT.search(text) else text
