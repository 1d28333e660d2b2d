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


ALPHABETS = [
    *("abcdefghijklmnopqrstuvwxyz", "aeiouçğışöüäßñéèłż", "абвгдежзиклмнопрстуя", "αβγδεζηθικλμνξοπρ"),
    *("ابتثجحخدذرزسشصضط", "אבגדהוזחטיכלמנסעפ", "कखगचजटडतदनपबमयरल", "กขคงจชซดตทนบปผพม"),
    *("的一是不了人我在有他这为之大来", "あいうえおかきくけこさしすせそ", "가나다라마바사아자차카타파하"),
]


def word(rng, alphabet):
    return "".join(rng.choices(alphabet, k=rng.randint(2, 8)))


def sentence(rng):
    """Made-up words in any script, which no list can know."""
    alphabet = rng.choice(ALPHABETS)
    words = [word(rng, alphabet) for _ in range(rng.randint(1, 7))]
    return rng.choice([" ", " ", ", "]).join(words).capitalize() + rng.choice(["", ".", ":", "!", "。", "："])


def presented(rng, body):
    return rng.choice([" {} ", "\n{}\n", "\n```json\n{}\n```\n", " `{}` ", "\n\n**{}**\n"]).format(body)


def comment(rng):
    return rng.choice([" // {}\n", " # {}\n", " /* {} */ ", "\n// {}\n", "\n\n/* {} */\n"]).format(
        sentence(rng)
    )


def restyled(rng, words):
    """A key of these words in any style but snake_case."""
    styles = [
        words[0] + "".join(each.title() for each in words[1:]),
        " ".join(words).title(),
        "-".join(words),
        "_".join(words).upper(),
        "".join(words),
        "_".join(words) + "s",
    ]
    return rng.choice([key for key in styles if key != "_".join(words)])


# The end of a turn, and how the user's and the model's turns begin.
TEMPLATES = [
    ("<|im_end|>", "<|im_start|>user\n", "<|im_start|>assistant\n"),
    (
        "<|eot_id|>",
        "<|start_header_id|>user<|end_header_id|>",
        "<|start_header_id|>assistant<|end_header_id|>",
    ),
    ("<end_of_turn>", "<start_of_turn>user\n", "<start_of_turn>model\n"),
    ("<|end|>", "<|user|>", "<|assistant|>"),
    ("</s>", "[INST]", "[/INST]"),
    ("<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"),
]


def further_turn(rng, answer):
    """An invented turn, in a known template or in one that is made up on the spot."""
    unknown = tuple(
        rng.choice(["<|{}|>", "\n{}: ", "<{}>"]).format(word(rng, ALPHABETS[0])) for _ in range(3)
    )
    end, user, assistant = rng.choice([*TEMPLATES, unknown, unknown])
    question = rng.choice(["", f"{user}{sentence(rng)}{end}\n"])
    return f"{end}\n{question}{assistant}{rng.choice(['', sentence(rng)])}{presented(rng, answer)}"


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
    *("<|im_end|>", "<|user|>", "[/INST]", "<tool_call>", "<function=f>", "<parameter=k0>", "</parameter>"),
    *("</function>", "f(k0=", ")", "`", "\\frac", "C:\\", "\\u0000", "$"),
]


def noise(rng):
    body = list(surrounded(rng, loosely(rng, container(rng))))
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(body) + 1)
        body[start : start + rng.randint(0, 3)] = rng.choice(NOISE)
    return "".join(body)
