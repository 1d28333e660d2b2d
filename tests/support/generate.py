"""Random values, and random ways of writing and damaging them.

The oracle is the generated value itself, so it owes nothing to the code under test.
"""

import json

WORDS = [
    *("plain", "two words", "it's", 'say "hi"', "a, b: c", "{x}", "[1]", "}", "]", "// no", "# 1", "/* c */"),
    *(
        "<think>",
        "a </think> b",
        "```",
        "```json\n{}\n```",
        "line\nNext",
        "tab\t ",
        "back\\slash",
        "é",
        "雨",
        "🎉",
    ),
    *(
        "“curly”",
        "...",
        "null",
        "True",
        "12",
        "",
        " ",
        "the <|im_end|> token",
        "\u00a0",
        "\u2028",
        "\x00",
        "1,000",
        "'",
    ),
]
NUMBERS = [0, 1, -7, 1250, 2**63 + 1, 0.5, -2.25, 1e-7, 1e22, 100.0]


def text(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 3)))


def value(rng, depth=3):
    roll = rng.random()
    if depth and roll < 0.45:
        return container(rng, depth)
    return text(rng) if roll < 0.75 else rng.choice([*NUMBERS, True, False, None])


def container(rng, depth=3):
    items = [value(rng, depth - 1) for _ in range(rng.randint(0, 4))]
    if rng.random() < 0.4:
        return items
    return {rng.choice([f"k{index}", f"{text(rng)}{index}"]): item for index, item in enumerate(items)}


def dumps(rng, data):
    return json.dumps(data, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)


def loosely(rng, data):
    """Write `data` with faults of punctuation that each have one reading."""

    def gap():
        return rng.choice(["", "", " ", "\n", "\r\n", "\u00a0"])

    def remark(item):
        return "" if isinstance(item, dict | list) else rng.choice(["", "", " /* note */ ", " // note\n"])

    if isinstance(data, dict | list) and data:
        if isinstance(data, dict):
            keys = [key if key.isidentifier() and rng.random() < 0.3 else loosely(rng, key) for key in data]
            members = [
                f"{key}:{gap()}{loosely(rng, item)}{remark(item)}"
                for key, item in zip(keys, data.values(), strict=True)
            ]
        else:
            members = [loosely(rng, item) for item in data]
        opener, closer = "{}" if isinstance(data, dict) else "[]"
        return opener + gap() + f"{gap()},{gap()}".join(members) + rng.choice(["", ",", " ,\n"]) + closer
    return repr(data) if rng.random() < 0.3 else dumps(rng, data)


SETTINGS = [
    "{}",
    "```json\n{}\n```",
    "Here you go:\n\n```JSON\r\n{}\r\n```\r\nSee [1] and {{name}}.",
    '<think>Maybe {{"draft": 1}}? No.</think>\nThe result:\n{}\nHope that helps!',
    "\ufeff\n{}<|im_end|>",
    'A draft: {{"a": [1, 2\n</think>\n\n{}',
]


def surrounded(rng, body):
    return rng.choice(SETTINGS).format(body)


def scalars(data):
    """Every key and scalar, in order."""
    if isinstance(data, dict):
        return [each for key, item in data.items() for each in (key, *scalars(item))]
    return [each for item in data for each in scalars(item)] if isinstance(data, list) else [data]


def record(rng):
    """An object whose strings hold no punctuation."""

    def leaf():
        return rng.choice(["red fox", "oak", "Quay Road 4", 7, 1250, 0.5, True, None])

    def part(depth):
        roll = rng.random()
        if depth and roll < 0.25:
            return [part(depth - 1) for _ in range(rng.randint(1, 3))]
        return members(depth - 1) if depth and roll < 0.5 else leaf()

    def members(depth):
        return {f"k{rng.randrange(10**6)}": part(depth) for _ in range(rng.randint(1, 3))}

    return members(2)


def without_one_mark(rng, body):
    index = rng.choice([index for index, character in enumerate(body) if character in '{}[],:"'])
    return body[:index] + body[index + 1 :]


NOISE = [
    *WORDS,
    *"{}[],:\"'\\\n",
    "\ud800",
    "\\ud800",
    "\\u",
    "1e999",
    "NaN",
    "9" * 5000,
    '{"a":',
    "[THINK]",
    "```py\n",
    "\\x9",
    "\\_",
]


def noise(rng):
    body = list(surrounded(rng, loosely(rng, container(rng))))
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(body) + 1)
        body[start : start + rng.randint(0, 3)] = rng.choice(NOISE)
    return "".join(body)
