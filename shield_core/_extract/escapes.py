"""Valid JSON escapes whose backslash was probably meant literally, as in LaTeX or a Windows path."""

import re

from shield_core._extract.grammar import STRING

BACKSLASH_ADVICE = (
    "If a backslash is meant, write it twice, as in \\\\f. "
    "If a control character is meant, write its code, as in \\u000c."
)

# As a tab or a new line, these would leave a word stump that no text holds.
_LATEX_ANYWHERE = r"(?:times|theta|nabla|neq|rightarrow|triangle)(?![a-z])|(?:text[a-z]{0,4}|tilde|tfrac)\{"
_LATEX_IN_MATH = (
    r"(?:n(?:u|e|i|eg|ot|otin|mid|orm|less|gtr|[lg]eq[a-z]*|sim|cong|equiv|exists|parallel|atural|ewline"
    r"|onumber|olimits|su[bp]set[a-z]*|[a-zLR]*arrow)|r(?:ho|m|ef|ank|angle|ceil|floor|[vV]ert|brace|brack"
    r"|times|oot|ule|hd|ight[a-z]*)|t(?:o|r|t|op|au|ag|an|anh|iny|ilde|frac|binom|herefore|ext[a-z]*|hick[a-z]*"
    r"|riangle[a-z]*|wohead[a-z]*))(?![A-Za-z])"
)
_DRIVE = r"(?<![^\W_])"

_MAY_BE_SUSPECT = re.compile(rf"\\(?:[bf]|(?<=:\\)|{_LATEX_ANYWHERE}|{_LATEX_IN_MATH})")
_STRINGS = re.compile(STRING)
# The patterns below see each escaped backslash as \0, so any backslash that is left begins an escape.
_SUSPECT = re.compile(
    rf"\\[bf][^\W\d_]|\\(?:{_LATEX_ANYWHERE})"
    rf"|{_DRIVE}[A-Zc-f]:\\(?:[bft][^\s\"]|r\w)"
    rf"|{_DRIVE}[C-PR-Zc-f]:\\n[a-z0-9_]"  # "Q:" and "Plan A:" end lines more often than they name drives.
    rf"|(?<=[\" ])[g-z]:\\[rt][a-z]{{3}}"
    rf"|{_DRIVE}[A-Za-z]:(?:\0[\w-]++(?: [A-Z(][\w()]*+)*+)++\\[nrt][a-z0-9_]"
)
_MATH = re.compile(r"\$\$[^$]*+\$\$|\$[^$]++\$(?!\d)|\0[(\[](?:[^\0]++|\0(?![()\[\]]))*+\0[)\]]")
_COMMAND = re.compile(rf"\\{_LATEX_IN_MATH}")


def suspect_string(json_text: str) -> str | None:
    """The first string literal of a clean JSON text that holds such an escape."""
    if "\\" not in json_text or not _MAY_BE_SUSPECT.search(json_text):
        return None
    for match in _STRINGS.finditer(json_text):
        if "\\" in match[0]:
            masked = match[0].replace("\\\\", "\0")
            if _SUSPECT.search(masked) or any(map(_COMMAND.search, _MATH.findall(masked))):
                return match[0]
    return None
