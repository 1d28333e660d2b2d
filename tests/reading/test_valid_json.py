"""Valid JSON keeps its text: always in a tool's arguments, and in an answer unless it can only be LaTeX."""

import json
import random

import pytest

from shield_core import validate_and_repair
from shield_core._grounding.source import Source
from shield_core._read.context import ValidationContext
from shield_core._read.reader import read_text
from shield_core._types.messages import Finish
from shield_core._validate import validator_for
from tests.reading.test_strings import LEAKS, TWO_READINGS

# After a line break, a tab or a carriage return, many of these spell a LaTeX command or the start of one.
WORDS = """
    sparrow pyarrow narrow arrow marrow wheelbarrow rightarrow frac binom ext extend extra angle floor ceil
    brace ho eq leq less mid exists parallel subset equiv i e u o m an op else import return numpy Köln 東京
""".split()  # noqa: SIM905
PIECES = [
    *'\b\f\n\r\t\0\\$ "',
    "C:",
    "imes",
    "rac{",
    "ew",
    "eq",
    "a.py",
    "<|end|>",
    "</text>",
    "[INST]",
    "é",
    "$x",
]
PROGRAMS = [
    "numpy\npyarrow\n",
    "requests==2.31\narrow==1.3.0",
    "import arrow\narrow.now()",
    "func f() {\n\tfrac := 1\n}",
    "name\temp_id",
]


def read(text, source="", **fields):
    context = ValidationContext(validator_for(None), source=Source(source), **fields)
    return read_text(json.dumps({"text": text}, ensure_ascii=False), Finish.STOP, context)


def test_no_string_in_valid_arguments_is_changed_or_refused():
    suspected = 0
    for seed in range(1500):
        chance = random.Random(seed)
        text = "".join(chance.choices([*PIECES, *PIECES, *WORDS], k=chance.randint(1, 8)))
        result = read(text, is_tool_call=True)
        assert (result.kind, result.value, result.repairs) == (None, {"text": text}, []), seed
        assert json.loads(result.json) == {"text": text}, seed
        suspected += bool(result.suspicions)
    assert 100 < suspected < 750


def test_no_ordinary_word_in_an_answer_is_taken_for_a_command():
    unsuspected = 0
    for seed in range(1500):
        chance = random.Random(seed)
        first, *words = chance.choices(WORDS, k=chance.randint(2, 5))
        text = first + "".join(chance.choice(["\n", "\t", "\r", "\n\t", " ", ". "]) + word for word in words)
        result = read(text)
        assert (result.kind, result.value, result.repairs) == (None, {"text": text}, []), seed
        unsuspected += not result.suspicions
    assert unsuspected > 1200


def test_data_that_has_been_read_is_not_judged_again():
    for seed in range(400):
        chance = random.Random(seed)
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 6)))
        result = read(text, trusts_strings=True)
        assert (result.value, result.repairs, result.suspicions) == ({"text": text}, [], []), seed


@pytest.mark.parametrize("text", [*PROGRAMS, "The road is\narrow here", "robin\nsparrow", "50%\rdone"])
@pytest.mark.parametrize("is_tool_call", [False, True])
def test_ordinary_text_raises_no_suspicion(text, is_tool_call):
    result = read(text, is_tool_call=is_tool_call)
    assert (result.value, result.suspicions) == ({"text": text}, [])


@pytest.mark.parametrize(
    "text",
    [
        "for (;;) {\ni++;\n}",
        "x <- df$a\neq <- df$b\ny <- 1\n",
        "{% for m in messages %}\n<|im_start|>{{ m.content }}<|im_end|>\n{% endfor %}\n",
        "\\begin{align}\n\tu &= \\frac{1}{2} \\\\\n\\end{align}\n",
    ],
)
def test_a_program_raises_no_suspicion_as_an_argument(text):
    assert read(text, is_tool_call=True).suspicions == []


@pytest.mark.parametrize(
    "text",
    [
        "x <- df$a\neq <- df$b",
        "$$\ne = mc^2\n$$",
        "costa 5 $\ne poi 6 $",
        "echo $a\nu=$b",
        "build {\n\text{\n}",
        "Merhaba\nabla nasılsın",
    ],
)
def test_what_only_looks_like_latex_is_not_changed(text):
    assert read(text).value == {"text": text}


@pytest.mark.parametrize(
    "text",
    [*(json.loads(f'"{body}"') for body in (*TWO_READINGS, r"\frac{1}{2}", r"$x \to 0$")), *LEAKS],
)
def test_an_odd_argument_is_only_suspected(text):
    result = read(text, is_tool_call=True)
    (suspicion,) = result.suspicions
    assert (result.value, suspicion.path, suspicion.needs_confirming) == ({"text": text}, ("text",), True)
    assert "send the same again" in suspicion.message


def test_only_the_escapes_that_can_only_be_latex_are_changed():
    result = read("\frac{a}{b} \to c")
    assert result.value == {"text": "\\frac{a}{b} \to c"}
    assert [each.subject for each in result.suspicions] == [r"\to"]


def test_a_chat_token_in_an_answer_is_an_error_only_if_the_input_lacks_it():
    assert read("Graz<|im_end|>").kind == "syntax"
    in_input = read("Graz<|im_end|>", "Each turn ends with <|im_end|>")
    assert (in_input.kind, len(in_input.suspicions)) == (None, 1)
    assert read("Graz<|im_end|>", "Copy this: Graz<|im_end|>").suspicions == []


@pytest.mark.parametrize("frame", ['{{"result": {}}}', "Here: {}", "[{}]"])
def test_a_code_keeps_its_meaning_under_a_wrapper(frame):
    schema = {"type": "object", "properties": {"text": {}}, "required": ["text"]}
    assert validate_and_repair(frame.format(r'{"text": "2\u0009imes"}'), schema).value == {"text": "2\times"}
    assert validate_and_repair(frame.format(r'{"text": "C:\temp"}'), schema).error.issues[0].path == "/text"
