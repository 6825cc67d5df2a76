"""Our check that a schema is valid gives the library's answer."""

import random

from jsonschema import Draft202012Validator

from pytest_inferock.grading.detectors.metaschema import metaschema_validator

KEYWORDS = """$id $ref $anchor $defs $comment type enum const required dependentRequired dependencies definitions
properties patternProperties additionalProperties unevaluatedItems propertyNames items prefixItems anyOf not if
minLength minContains multipleOf maximum uniqueItems pattern format description examples contentSchema nullable"""
LEAVES = (True, None, -1, 0, 2, 1.5, "string", "a#b", "1x", [], ["string"], ["a", "a"], ["null", "object"], {})


def test_it_agrees_with_the_library():
    chance, keywords = random.Random(17), KEYWORDS.split()

    def schema(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice(LEAVES)
        inner = {keyword: schema(depth - 1) for keyword in chance.sample(keywords, chance.randint(1, 2))}
        return chance.choice([inner, inner, [inner], {"name": inner}])

    schemas = [{keyword: schema(2)} for keyword in keywords for _ in range(20)]
    expected = list(map(Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid, schemas))
    assert list(map(metaschema_validator(lambda: None).is_valid, schemas)) == expected
    assert 100 < sum(expected) < len(schemas) - 100
