"""To discard part of a reply takes evidence from its structure. The replies are scripted."""

import pytest

from tests.reading.test_rules import BOLT, ITEM, NUMBERS, OPTIONAL, outcome

ITEMS = {"type": "array", "items": ITEM}
A, B, BAD = '{"name": "bolt"}', '{"name": "nut"}', '{"name": 5}'
BOTH = [BOLT, {"name": "nut"}]


@pytest.mark.parametrize(
    ("reply", "schema"),
    [
        (f"Например: {A}. У вас: {BAD}.", ITEM),
        (f"{BAD}\n例えば:\n{A}", ITEM),
        (f'{A}\nPardon :\n{{"Name": "nut"}}', ITEM),
        (f'Örnek: {A}\nSonuç: {{"qty": 2}}', ITEM),
        (f'Esempio: {A}\n{{"pezzo": {{"name": "nut"}}}}', ITEM),
        (f'{A}\nמוטב: {{"name": "string", "qty": 4}}', ITEM),
        (f"{A}\nNee:\n[{B}, {B}]", ITEM),
        (f'{A}\nOu:\n"{{\\"name\\": 5}}"', ITEM),
        (f"{A}\nAltså:\nItem(name=5)", ITEM),
        (f"{A}\nEigentlich:\n```python\nitem = {BAD}\n```", ITEM),
        (f"Exemplo: {A}. Resultado(final, {BAD}).", ITEM),
        (f"[{A}]\nEli: {B}", ITEMS),
        (f'{A}\n修正: "qty": 40', ITEM),
        (f'{A}\n{{\n"name": "___"\n}}\nqty: 40', ITEM),
        (f"Beispiel:\n```json\n{A}\n```\nname: nut\nqty: 40", ITEM),
        (f"```json\n{A}\n```\n```yaml\nqty: 40\n```", ITEM),
        (f"Ejemplo: {A}. Mío: <name>nut</name><qty>40</qty>", ITEM),
        ("[]\n- name: nut\n  qty: 40", ITEMS),
        (f"{A}\nFaktiskt:\nnull", {"anyOf": [ITEM, {"type": "null"}]}),
        ('Przykład: {"a": 1}. Wynik: {"b": "2"}.', dict[str, int]),
        ('Por ejemplo ["a"], pero aquí ["b", 2].', list[str]),
        ('Par exemple ["a"]. Ici, ce sera [].', list[str]),
        ("Zum Beispiel:\n[1, 2]\nBei Ihnen wäre [2.5, 3] richtig", list[int]),
        ('"hello" +\n" world"', str),
        ('"five"\n5', int),
        ("42\nPerdón, quise decir 43.", int),
        ("答案是43。例如:\n42", int),
        ("true\nNein, doch false.", bool),
    ],
)
def test_a_different_attempt_is_a_rival(reply, schema):
    assert outcome(reply, schema) == "ambiguous"


@pytest.mark.parametrize(
    ("reply", "schema", "expected"),
    [
        (f'{A}\nSonst käme {{"fehler": 404}}.', ITEM, BOLT),
        (f"{A}\n- name: le nom de la pièce\n- qty: 1 ou plus", ITEM, BOLT),
        ('name: "bolt"\nqty: 4.0\nprice: 7\n{"name": "bolt", "qty": 4}', ITEM, BOLT | {"qty": 4}),
        (f"根据[1]和[2, 3]:{A}", ITEM, BOLT),
        (f'{A}\nMalli:\n```json\n{{\n  "name": "___",\n  "qty": "___"\n}}\n```', ITEM, BOLT),
        (f'{{\n"name": "Item",\n"properties": {{"qty": {{"type": "integer"}}}}\n}}\n{A}', ITEM, BOLT),
        (f'Forme : {{"name": "...", "qty": <entier>}}\n{A}', ITEM, BOLT),
        (f'{{"type": "object", "properties": {{"name": {{"type": "string"}}}}}}\n{A}', ITEM, BOLT),
        (f'Llamé a find(name="bo") y obtuve:\n{A}', ITEM, BOLT),
        (f"\\[2x + [1] = 3\\] and \\{{1, 2\\}}\n{A}", ITEM, BOLT),
        ('Selon [1], voici :\n["a"]\nVoir [2].', list[str], ["a"]),
        ("1. Add them.\n2. That makes 42:\n42", int, 42),
    ],
)
def test_what_is_no_attempt_is_dropped(reply, schema, expected):
    assert outcome(reply, schema) == expected


@pytest.mark.parametrize("slot", ["str", "string", "int", "integer", "float", "number", "bool", "boolean"])
def test_a_type_in_place_of_a_value_makes_a_template(slot):
    assert outcome(f'{{"name": {slot}}}\n{A}', ITEM) == BOLT


@pytest.mark.parametrize("words", ["see", "in", "Source:", "Sources:", "Reference:", "References:"])
def test_words_that_cite_keep_numbers_from_being_the_answer(words):
    assert outcome(f"Unknown. {words} [1, 2, 3].", NUMBERS) == "no_json"


@pytest.mark.parametrize("words", ["It is", "They are", "答案是", "结果为", "Ergebnis:", "x ="])
def test_words_that_introduce_let_a_short_list_be_the_answer(words):
    assert outcome(f"{words} [1, 2].", NUMBERS) == [1, 2]


@pytest.mark.parametrize("language", ["jsonc", "txt", "text", "plaintext", "markdown", "md", "output"])
def test_a_fence_of_text_is_searched_and_a_program_is_not(language):
    assert outcome(f"```{language}\nVoilà {A}\n```", ITEM) == BOLT
    assert outcome(f"```ruby\nputs {A}\n```", ITEM) == "no_json"


@pytest.mark.parametrize(
    "between",
    ["", "\n", "\r\n\r\n", ",\n", "; ", "</tool_call>\n<tool_call>", " <function_call> ", "\n<|im_start|>\n"],
)
def test_objects_in_a_row_are_a_list(between):
    assert outcome(f"Voici :\n{A}{between}{B}\nVoilà.", ITEMS) == BOTH
    assert outcome(f"{A}{between}{B}", ITEM) == "ambiguous"
    assert outcome(f"{A}{between}{BAD}", ITEMS) == "schema"
    assert outcome(f"{A}{between}{B}", ITEMS, None) != BOTH


@pytest.mark.parametrize(
    "reply",
    [
        *(f"{A}\noder\n{B}", f"<example>{A}</example><answer>{B}</answer>", f"{A}\n{B}\n...", f"{A},\n{B},"),
        *(
            f"{A}\n{B}\n// 残り48件",
            f'{A}\n{B}\n{{"name": "wa',
            f"{A}\n{B}\nY también {A}",
            f"{A}<|im_end|>{B}",
        ),
        *(f"{A} # 1 из 9\n{B}", f"{A}\n{B}\nname: washer }}", f"...\n{A}\n{B}"),
    ],
)
def test_a_row_with_anything_else_in_it_is_no_list(reply):
    assert isinstance(outcome(reply, ITEMS), str)


@pytest.mark.parametrize(
    "reply",
    [
        *(
            "[1, /* 두 개만 */ 2]",
            "[1, 2 # seulement 2 sur 50\n]",
            "[1, 2] // solo 2 de 50",
            "// 只列前两个\n[1, 2]",
        ),
        *(
            '{"a": [1], // sadece biri\n "b": 2}',
            '{"a": /* unvollständig */ [1]}',
            '{"a": [1]} # один из ста',
        ),
        *(
            '{"b": 2, /* 一部 */ "a": [1]}',
            '{ // nur der Anfang\n "a": 1}',
            '{"a": 1,\n # μερικά λείπουν\n "z": 2}',
        ),
        *('{"a": 1, /* e altri */}', '{"a": {"b": 1} /* ועוד */}', '[{"a": 1}, // och fler\n {"a": 9}]'),
        *(
            '{"a": 1, // "b": 2,\n "c": 3}',
            '{"a": 1 // ...\n}',
            '{"a": "x" // truncated\n}',
            '{"a": 1 // b omitted\n}',
        ),
        *(
            '{"a": 9//2\n}',
            '{"a": 9 // 2\n}',
            *('{"a": 9 // n\n}', '{"a": 9 // len(rows) + 1\n}', '{"a": 9 // count,\n "b": 1}'),
            '{"a": 9 // (1 + 2),\n "b": 1}',
            '{"a": 5#3\n}',
            '{"a": #fff\n 1}',
        ),
        *('```json\n{"a": 1 // net, "b": 2}\n```', '{"a": 1, // net "b": 2,\n "c": 3}', "[1]\n... and so on"),
        *('{"a": // 只有一个\n [1]}', "[1, 2]\nand 40 more"),
    ],
)
def test_a_comment_where_data_could_stand_is_declined(reply):
    assert outcome(reply) == "syntax"


@pytest.mark.parametrize(
    "comment",
    [
        *(
            "// inkl. MwSt.",
            "# 含税",
            "/* بالدولار */",
            '// not "mm"',
            "// it's the rest of them",
            "// 2 boxes",
        ),
        *(
            '// like {"w": 4}',
            '// the label says "W": 40',
            "// see [1], or {x}",
            '// a 32" waist',
            "//net",
            '// 写着"厘米"',
        ),
        *("// https://example.org/#a", "# l'unité"),
    ],
)
@pytest.mark.parametrize("value", ["7", '"cm"', "null"])
def test_a_comment_beside_a_scalar_member_is_dropped(comment, value):
    expected = outcome(f'{{"a": {value}, "b": [1], "c": {value}}}')
    assert outcome(f'{{\n "a": {value}, {comment}\n "b": [1],\n "c": {value} {comment}\n}}') == expected


TURNS = {
    "<|im_end|>": ("<|im_start|>user\n", "<|im_start|>assistant\n"),
    "<|eot_id|>": (
        "<|start_header_id|>user<|end_header_id|>",
        "<|start_header_id|>assistant<|end_header_id|>",
    ),
    "<end_of_turn>": ("<start_of_turn>user\n", "<start_of_turn>model\n"),
    "<|end|>": ("<|user|>", "<|assistant|>"),
    "</s>": ("[INST]", "[/INST]"),
    "<｜end▁of▁sentence｜>": ("<｜User｜>", "<｜Assistant｜>"),
    "<|endoftext|>": ("Human: ", "Assistant: "),
}


@pytest.mark.parametrize("end", TURNS)
def test_the_reply_ends_with_its_turn(end):
    user, assistant = TURNS[end]
    for rest in (
        f"{end}\n{user}Und?{end}{assistant}{B}",
        f"{end}{assistant}<think>hm</think>{B}",
        f"{end}<think>",
    ):
        assert outcome(f"Ecco: {A}{rest}", ITEM) == BOLT
        assert outcome(f"```json\n{A}\n```\nFertig.{rest}", ITEM) == BOLT
        assert outcome(f"{BAD}{rest}", ITEM) == "schema"
        assert outcome(f"Не могу.{rest}", ITEM) == "no_json"
        assert outcome(f'{{"name": "bo{rest}', ITEM) in ("syntax", "truncated")


@pytest.mark.parametrize("end", list(TURNS)[:-1])
def test_the_answer_follows_an_echoed_prompt(end):
    user, assistant = TURNS[end]
    assert outcome(f"{user}Wie {B}, bitte.{end}\n{assistant}{A}{end}", ITEM) == BOLT
    # Either value may be the answer, if the prompt shows an exchange or has lost its first mark.
    assert outcome(f"{user}?{end}{assistant}{B}{end}{user}?{end}{assistant}{A}", ITEM) == "ambiguous"
    assert outcome(f"Wie {B}, bitte.{end}\n{assistant}{A}", ITEM) == "ambiguous"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"Maybe {B}<|end|><|start|>assistant<|channel|>final<|message|>{A}<|return|>", BOLT),
        (f"<|channel|>final<|message|>{A}<|end|><|start|>assistant<|channel|>final<|message|>{B}", BOLT),
        (f"<think>a</think>{A}</think>{B}", "ambiguous"),
        (f"<think>{B}<|im_end|></think>{A}", BOLT),
        (f"</s>{A}", BOLT),
        (f"Nicht <s>nut</s>, sondern: {A}", BOLT),
        (f"Ejemplo {B} con <|im_end|> al final. Respuesta: {A}", "ambiguous"),
        (f"```python\nx = 1<|im_end|>```\n{B}", "no_json"),
        (f"Ecco {A}, ciao.<|im_end|><|im_start|>assistant\nHm.</think>{B}", "ambiguous"),
        (f"<s>[INST] Wie {B}? [/INST] {A}</s>", BOLT),
        (f"<think>{B}</think><|im_end|><|im_start|>assistant\n{A}", BOLT),
        (f"<think>hm</think><|im_end|><|im_start|>user\n?<|im_end|><|im_start|>assistant\n{A}", "no_json"),
        (f"Nein.<|pad|><|im_end|><|im_start|>assistant\n{A}", "no_json"),
        (f"{A}<|endoftext|>Human: Und? Hm.</think>{B}", "ambiguous"),
        (f"Turns end in `<|im_end|>`.\n{A}", BOLT),
        (f"{A}<|unheard_of|>{B}", "ambiguous"),
        (f"{A}\nUser: und?\nAssistant: {B}", "ambiguous"),
    ],
)
def test_other_markers(reply, expected):
    assert outcome(reply, ITEM) == expected


PART = {"properties": {"name": {"type": "string"}, "qty": {"type": "integer"}, "part": OPTIONAL}}
KIT = {"name": "7", "qty": 7, "part": BOLT}


def tagged(tool, **arguments):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={tool}>\n{tags}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("reply", "schema", "expected"),
    [
        (tagged("Kit", name=7, qty=7, part=A), PART, KIT),
        (tagged("Kit", name="a\\nb\n c"), PART, {"name": "a\\nb\n c"}),
        (f'[Kit(name="7", qty=7, part={A})]', PART, KIT),
        (f'```python\nKit(\n  name="7",\n  qty=7,\n  part={A},\n)\n```', PART, KIT),
        (tagged("Item", name="bolt", qty="two"), ITEM, "schema"),
        (tagged("Item", name="bolt") + tagged("Item", name="nut"), ITEM, "ambiguous"),
        (tagged("search", name="bolt"), ITEM, "syntax"),
        (tagged("Kit", name="null"), {"properties": {"name": {"type": ["string", "null"]}}}, "syntax"),
        (tagged("Kit", name="R&amp;D"), PART, "syntax"),
        (tagged("search", filter=A), PART, "syntax"),
        (tagged("now"), PART, "syntax"),
    ],
)
def test_a_call_in_the_text_is_read_where_it_has_one_reading(reply, schema, expected):
    assert outcome(reply, schema) == expected


@pytest.mark.parametrize(
    "reply",
    [
        f"<function=Kit><parameter=name>kit<parameter=part>{A}</parameter></function>",
        f"<function=Kit><parameter=part>{A}</parameter>",
        f'<parameter name="part">{A}</parameter>',
        f"<tool_call>Kit<arg_key>part</arg_key>{A}</arg_value></tool_call>",
        f"<tool_call><name>Kit</name><part>{A}</part></tool_call>",
        f"<Kit><name>kit</name><part>{A}</part></Kit>",
        f'<|tool_call>call:Kit{{name:<|"|>kit<|"|>,part:{A}}}<tool_call|>',
        "<Kit><name>kit</name><qty>2</qty></Kit>",
        f"name: kit\npart: {A}",
        f'Kit("kit", {A})',
        f"Kit(name=kit, part={A})",
        f'Kit({A}, mode="x")',
        f"Ich rufe find(where={A}) auf.",
        f"```tool_code\nfor x in y: find({A})\n```",
        f"functions.find(where={A})",
        f'Kit(part=Part(name="bolt"), extra={A}',
        f"<Kit name='kit' part='{A}'/>",
        '`lookup(q="x")`',
        'Calling: lookup(q="x")',
        '<|python_tag|>brave_search.call(query="x")',
        '<|tool_call_start|>[lookup(q="x")]<|tool_call_end|>',
        '<x:tool_call><invoke name="lookup"><parameter name="q">x</parameter></invoke></x:tool_call>',
        "<tool_call>lookup</tool_call>",
        "[TOOL_CALLS]lookup[ARGS]",
        "<use_tool><tool_name>lookup</tool_name><q>x</q></use_tool>",
    ],
)
def test_any_other_call_is_a_syntax_failure(reply):
    assert outcome(reply, PART) == "syntax"


@pytest.mark.parametrize(
    "reply", ["Soll ich round(x, n=2) nehmen?", "Which file(s)?", "I use <tool_call> tags."]
)
def test_prose_about_calls_holds_no_json(reply):
    assert outcome(reply, PART) == "no_json"


@pytest.mark.parametrize(
    "tag",
    [
        *("think", "thinking", "thought", "thoughts", "reasoning", "reason", "reflection", "analysis"),
        *("scratchpad", "scratch_pad", "antthinking", "inner_monologue", "internal_thoughts", "seed:think"),
        *("inner_reasoning", "chain_of_thought", "thought_process", "reasoning_steps", "thinking-trace"),
        *("reasoning_content", "thinking_block", "mm:think"),
    ],
)
def test_each_tag_of_reasoning(tag):
    assert outcome(f"<{tag}>{B}</{tag}>{A}", ITEM) == BOLT


@pytest.mark.parametrize(
    "end",
    [
        *("<|eot|>", "<|eom_id|>", "<|return|>", "<|call|>", "<|endofturn|>", "<|end_of_text|>"),
        *("<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>", "<turn|>", "<eos>"),
    ],
)
def test_each_further_end_of_a_turn(end):
    assert outcome(f"{A}{end}{B}", ITEM) == BOLT
