"""Random JSON documents, and edits of them that the server can log as diffs."""

import json

from pymysql.converters import escape_string

KEYS = ["a", "b", "two words", "é", 'quo"te', ""]
PATHS = ["$.a", "$.b", "$.new", '$."two words"', '$."é"', "$.a.b", "$.a[0]", "$.list[0]", "$.list[2]", "$.list[9]"]
PATHS_FROM_END = ["$.list[last]", "$.list[last-1]"]
SCALARS = [
    *(None, True, False, 0, 0.1, -2.5, 1.5e-7, 123456.789, 1e300, 5e-324),
    *(edge + step for bits in (15, 16, 31, 32, 63) for edge in (2**bits, -(2**bits) + 1) for step in (-1, 0)),
    *(2**64 - 1, "", "plain", 'q"\\/\n\t\x01', "ünï 😀", "long " * 40),
]
OPAQUE = [
    "CAST(-12.50 AS DECIMAL(10,2))",
    "DATE '2024-02-29'",
    "TIMESTAMP '2024-02-29 10:20:30.000456'",
    "TIME '-100:02:03.5'",
    "x'cafe'",
]


def quoted(text):
    return f"'{escape_string(text)}'"


def document(rng, flavor):
    roll = rng.random()
    if roll < 0.05:
        return f"JSON_OBJECT('a', REPEAT('x', 66000), 'list', JSON_ARRAY(70000, {scalar(rng, flavor)}))"  # wide offsets
    if roll < 0.15:
        return f"JSON_OBJECT('a', {scalar(rng, flavor)}, 'b', {scalar(rng, flavor)})"
    value = node(rng, 2)
    if roll > 0.3:
        # The server logs a diff only where that is shorter than the document.
        value = {"a": value, "b": node(rng, 1), "list": [node(rng, 1) for _ in range(3)], "padding": "." * 200}
    return quoted(json.dumps(value, ensure_ascii=False))


def node(rng, depth):
    roll = rng.random() if depth else 1
    if roll < 0.3:
        return {key: node(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(0, 3))}
    if roll < 0.5:
        return [node(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def scalar(rng, flavor):
    plain = ["NULL", "TRUE", "7", "-70000", "2.5e0", "'x'", "'édited'", "JSON_ARRAY(1, 'two')"]
    return rng.choice(plain if flavor == "mariadb" else plain + OPAQUE)


def edit(rng, flavor, expression):
    paths = PATHS + PATHS_FROM_END if flavor in ("8.4", "9") else PATHS
    for _ in range(rng.randint(1, 3)):
        function = rng.choice(["JSON_SET", "JSON_SET", "JSON_REPLACE", "JSON_REMOVE"])
        value = "" if function == "JSON_REMOVE" else f", {scalar(rng, flavor)}"
        expression = f"{function}({expression}, {quoted(rng.choice(paths))}{value})"
    return expression
