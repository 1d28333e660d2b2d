"""Tokens in the compact schema, against minified JSON Schema: uv run python -m benchmarks.prompt_size"""

from llama_index.core.utils import get_tokenizer

from benchmarks.live.schemas import BY_TITLE
from shield_core import format_instructions


def tokens(schema, style):
    shown = format_instructions(schema, schema_style=style, example=False).partition("Schema: ")[2]
    return len(get_tokenizer()(shown))  # cl100k_base, which LlamaIndex ships with.


for title, schema in BY_TITLE.items():
    compact, minified = tokens(schema, "compact"), tokens(schema, "json_schema")
    print(f"{title:<10} {compact:4} / {minified:4} = {compact / minified:.2f}")
