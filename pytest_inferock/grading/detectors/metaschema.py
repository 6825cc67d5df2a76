"""Tells whether a declared schema is valid JSON Schema 2020-12.

The library's `check_schema` gives the same answer. But the metaschema is seven documents, and it follows the references
between them again at every level of every schema, which takes ten times as long as the rest of grading a call.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator


@cache
def metaschema_validator(on_subschema: Callable[[], None]) -> "Validator":
    """`on_subschema` may raise, to stop a check that goes on too long."""
    from jsonschema import Draft202012Validator, validators
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    top = Draft202012Validator.META_SCHEMA
    resolver = REGISTRY.resolver(top["$id"])
    joined: dict[str, Any] = {"type": top["type"], "properties": {}}

    def inlined(node: Any, resolver: Any) -> Any:
        match node:
            case {"$dynamicRef": str()}:
                return joined
            case {"$ref": str(reference), **rest}:
                found = resolver.lookup(reference)
                return inlined(found.contents, found.resolver) | inlined(rest, resolver)
            case dict():
                return {key: inlined(value, resolver) for key, value in node.items()}
            case list():
                return [inlined(item, resolver) for item in node]
        return node

    for part in [*top["allOf"], {"properties": top["properties"]}]:
        joined["properties"] |= inlined(part, resolver)["properties"]

    def keywords(validator: Any, rules: dict[str, Any], schema: Any, _: Any) -> Iterator["ValidationError"]:
        """Goes through the few that a schema has, not the sixty that it might."""
        on_subschema()
        for keyword in schema.keys() & rules.keys() if isinstance(schema, dict) else ():
            yield from validator.descend(schema[keyword], rules[keyword])

    quick = validators.extend(Draft202012Validator, {"properties": keywords})  # type: ignore[no-untyped-call]
    return quick(joined)  # type: ignore[no-any-return]
