"""Whether a reply ended at an output limit. Replies report a little under the limit that they hit."""

_NEAR_TOKENS = 64
_NEAR_PERCENT = 10


def is_near(tokens: int, limit: int) -> bool:
    return abs(limit - tokens) * 100 <= limit * _NEAR_PERCENT and abs(limit - tokens) <= _NEAR_TOKENS


def falls_short(tokens: int, limit: int) -> bool:
    return limit - tokens > _NEAR_TOKENS and (limit - tokens) * 100 > limit * _NEAR_PERCENT
