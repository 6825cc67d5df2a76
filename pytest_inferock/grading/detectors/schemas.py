"""Validates JSON text against a declared schema, without the network and in bounded time."""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache
from time import thread_time
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from pytest_inferock.grading.detectors.evidence import declared
from pytest_inferock.grading.detectors.metaschema import metaschema_validator
from pytest_inferock.records.request import Schema

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

# Processor time, so that a busy machine gives the same result.
TIME_LIMIT_S = 1.0
MAX_REPEATS = 100_000
# Well short of Python's limit: meeting that inside jsonschema's Rust dependency is a panic, not an exception.
MAX_FRAMES = 500
_REPEAT = re.compile(r"(\))?(?:\{(\d+)|(?<=\))\+)")
_deadline: ContextVar[float] = ContextVar("deadline")


class Validity(NamedTuple):
    # False if our own limits, or a schema that is itself broken, kept the text from being validated in full.
    checked: bool
    # Completes a sentence about the text, such as "is not JSON". It holds none of the text.
    fault: str | None = None
    # The part of the text that is at fault, for `quote`.
    text: str | None = None


_VALID, _UNCHECKED = Validity(True), Validity(False)


class _NotANumber(ValueError):
    pass


def _refuse_constant(name: str) -> NoReturn:
    raise _NotANumber(name)


def _finite_float(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError(digits)
    return number


# The standard decoder takes integers of any size, which JSON allows.
_decode = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite_float).decode


def judge_json(text: str, schema: Schema | None) -> Validity:
    try:
        value = _decode(text)
    except json.JSONDecodeError as broken:
        fenced = ", and is in a code fence" if text.lstrip().startswith("```") else ""
        return Validity(True, f"is not JSON after {broken.pos:,} of its {len(text):,} characters{fenced}", text)
    except _NotANumber:
        return Validity(True, "is not JSON, which has no NaN or Infinity", text)
    except (ValueError, RecursionError):
        return _UNCHECKED
    if schema is None:
        return _VALID
    if (validator := _validator(schema)) is None:
        return _UNCHECKED
    _deadline.set(thread_time() + TIME_LIMIT_S)
    try:
        error = next(validator.iter_errors(value), None)
    except Exception:
        # A limit, an outside reference or a bad pattern. None of them shows anything about the text.
        return _UNCHECKED
    return _describe(error) if error else _VALID


def _describe(error: "ValidationError") -> Validity:
    """Names the path in the schema. The library's message quotes the value, and the value's path holds its keys."""
    fault = f"fails the schema at {declared('/'.join(map(str, ['#', *error.schema_path])), 120)}"
    if error.validator == "required" and isinstance(error.validator_value, list) and isinstance(error.instance, dict):
        fault += f", for want of {declared(next(name for name in error.validator_value if name not in error.instance))}"
    if indices := "".join(f"[{step}]" for step in error.path if isinstance(step, int)):
        fault += f", in item {indices}"
    return Validity(True, fault, json.dumps(error.instance, ensure_ascii=False))


@lru_cache(maxsize=128)
def _validator(schema: Schema) -> "Validator | None":
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    if (loaded := schema.load()) is None:
        return None
    _deadline.set(thread_time() + TIME_LIMIT_S)
    try:
        draft = validators.validator_for(loaded, default=Draft202012Validator)
        prepared = _prepare(loaded)
        meta = metaschema_validator(_enforce_limits) if draft is Draft202012Validator else draft(draft.META_SCHEMA)
        if not meta.is_valid(prepared):
            return None
        source = json.dumps(prepared)
    except Exception:
        return None
    # In both cases jsonschema would match patterns with `re`, which has no timeout.
    if '"$schema": "' in source or ('"unevaluatedProperties"' in source and '"patternProperties"' in source):
        return None
    # The default registry would fetch a remote $ref.
    return _with_limits(draft)(prepared, registry=Registry())


def _time_left() -> float:
    if (left := _deadline.get() - thread_time()) <= 0:
        raise TimeoutError
    return left


def _enforce_limits() -> None:
    _time_left()
    try:
        sys._getframe(MAX_FRAMES)
    except ValueError:
        return
    raise RecursionError


class _LimitedSchema(dict[str, Any]):
    """Enforces the limits: jsonschema asks which keywords a subschema has each time that it enters one."""

    def __contains__(self, key: object) -> bool:
        _enforce_limits()
        return super().__contains__(key)


def _prepare(node: Any) -> Any:
    if isinstance(node, list):
        return [_prepare(item) for item in node]
    if not isinstance(node, dict):
        return node
    inner = _LimitedSchema({key: value if key in ("const", "enum") else _prepare(value) for key, value in node.items()})
    # On meeting this, jsonschema would go back to its own keywords, which have no limits.
    if isinstance(inner.get("$schema"), str):
        del inner["$schema"]
    # OpenAPI's keyword is not JSON Schema, but a model that obeys it has done as it was asked.
    return _LimitedSchema(anyOf=[inner, {"type": "null"}]) if node.get("nullable") is True else inner


def _matches(pattern: str, text: str) -> bool:
    import regex

    # `regex` writes out every required repeat as it compiles, before its timeout starts.
    repeats = [(group, int(least or 1) + 1) for group, least in _REPEAT.findall(pattern)]
    longest = max((times for group, times in repeats if not group), default=1)
    if longest * math.prod(times for group, times in repeats if group) > MAX_REPEATS:
        raise OverflowError
    return regex.search(pattern, text, timeout=_time_left()) is not None


@cache
def _with_limits(draft: Any) -> "type[Validator]":
    """The draft's validator, with our own version of each keyword that could run for long or round wrongly."""
    from jsonschema import ValidationError, validators

    def pattern(_: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError("")

    def pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        for key in value if isinstance(value, dict) else ():
            for wanted in patterns:
                if _matches(wanted, key):
                    yield from validator.descend(value[key], patterns[wanted], path=key, schema_path=wanted)

    def additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Any:
        keys, patterns = value if isinstance(value, dict) else (), schema.get("patternProperties", ())
        matched = {key: True for key in keys if any(_matches(wanted, key) for wanted in patterns)}
        named = {"properties": {**schema.get("properties", {}), **matched}}
        return draft.VALIDATORS["additionalProperties"](validator, allowed, value, named)

    def unique_items(_: Any, unique: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
        # The library compares every pair of objects.
        if unique and isinstance(value, list) and len({json.dumps(one, sort_keys=True) for one in value}) < len(value):
            yield ValidationError("")

    def multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
        # The library divides floats, so that 19.99 is no multiple of 0.01.
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError("")

    keywords = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": unique_items,
        "multipleOf": multiple_of,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-any-return, no-untyped-call]
