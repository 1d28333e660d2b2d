"""Checked by mypy and pyright, and never run: result types are inferred."""

from typing import Any, assert_type

from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core import PromptTemplate
from llama_index.core.llms import LLM
from pydantic import BaseModel

import langchain_shield
import llamaindex_shield
from langchain_shield import RunnableWithRepair
from llamaindex_shield import ShieldProgram
from shield_core import validate_and_repair


class Invoice(BaseModel):
    total: int


def core() -> None:
    assert_type(validate_and_repair("", Invoice).value, Invoice | None)
    assert_type(validate_and_repair("", list[Invoice], strict=False).value, list[Invoice] | None)
    validate_and_repair("", {"type": "object"})
    validate_and_repair("", Invoice | int)


async def langchain(prompt: ChatPromptTemplate, model: BaseChatModel) -> None:
    assert_type((prompt | model | langchain_shield.ShieldOutputParser(Invoice)).invoke({}), Invoice)
    assert_type((prompt | RunnableWithRepair(model, Invoice, max_repairs=1)).invoke({}), Invoice)
    assert_type(await RunnableWithRepair(model, list[int]).abatch(["x"]), list[list[int]])
    assert_type(RunnableWithRepair(model, Invoice, include_raw=True).invoke("x"), dict[str, Any])
    assert_type(langchain_shield.shield(model).with_structured_output(Invoice).invoke("x"), Invoice)
    assert_type(RunnableWithRepair(model, Invoice, partials="items").invoke("x"), Invoice)
    assert_type(langchain_shield.ShieldOutputParser(Invoice, partials="items").parse(""), Invoice)


async def llamaindex(llm: LLM) -> None:
    program = ShieldProgram.from_defaults(output_cls=Invoice, prompt_template_str="{x}", llm=llm)
    assert_type(program(x=1), Invoice)
    assert_type(ShieldProgram.from_defaults(Invoice, "{x}", llm=llm, partials="items")(x=1), Invoice)
    assert_type(await program.acall(x=1), Invoice)
    assert_type(llamaindex_shield.ShieldOutputParser(Invoice).parse(""), Invoice)
    assert_type(llamaindex_shield.shield(llm).structured_predict(Invoice, PromptTemplate("x")), Invoice)
