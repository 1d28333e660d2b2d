"""The marks around text that is not the answer: reasoning, and a prompt that was echoed."""

import re

_TAG = (
    r"(?:seed:|mm:)?(?:think|thinking|thoughts?|reasoning|reason|reflection|scratchpad|scratch_pad|analysis"
    r"|(?:inner|internal)_(?:monologue|thoughts?|reasoning)|chain[_-]of[_-]thought|antthinking)"
    r"(?:[_-](?:process|steps?|trace|content|block))?"
)
OPENER = (
    rf"<{_TAG}(?:\s[^<>]{{0,200}}+)?(?<!/)>|\[think(?:ing)?\]|◁think▷"
    rf"|<\|(?:begin_of_thought|start_thinking|{_TAG})\|>"
    r"|<\|channel\|>\s?(?:analysis|commentary(?!\s++to=))|<\|channel>thought"
    r"|<\|user\|>|<\|im_start\|>(?:user|system)|<start_of_turn>user|\[INST\]"
    r"|<\|start_header_id\|>(?:user|system)"
)
CLOSER = (
    rf"</{_TAG}\s*+>|\[/think(?:ing)?\]|◁/think▷|<\|(?:end_of_thought|end_thinking|/{_TAG})\|>"
    r"|<\|channel\|>\s?final|<channel\|>|assistantfinal"
    r"|<\|assistant\|>|<\|im_start\|>assistant|<start_of_turn>model|\[/INST\]"
    r"|<\|start_header_id\|>assistant"
)
MARKER = re.compile(rf"(?P<opener>{OPENER})|(?P<closer>{CLOSER})", re.IGNORECASE)

# With its special tokens stripped, gpt-oss's reasoning begins with the channel's name glued to a word.
GLUED_OPENER = re.compile(r"analysis(?=[A-Z])")


def is_mentioned(marker: re.Match[str]) -> bool:
    """Whether the marker is quoted, and so only talked about."""
    before = marker.string[marker.start() - 1 : marker.start()] if marker.start() else ""
    return before in ("`", '"', "'") and marker.string.startswith(before, marker.end())


def nests(marker: re.Match[str]) -> bool:
    """Tags come in pairs. Channels and turns simply follow one another."""
    return "|" not in marker[0] and "turn" not in marker[0]


def end_of_reasoning(text: str, position: int) -> int | None:
    """Where the reasoning that is open at `position` ends. None if it never does."""
    depth = 1
    for marker in MARKER.finditer(text, position):
        if is_mentioned(marker):
            continue
        depth += nests(marker) if marker["opener"] else -1
        if depth == 0:
            return marker.end()
    return None
