"""The real clients, pointed at a loopback server, and one way to call either framework."""

import asyncio

from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_core.runnables import Runnable
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai import OpenAI, OpenAIResponses
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel

from langchain_shield import RunnableWithRepair
from llamaindex_shield import ShieldProgram


class Invoice(BaseModel):
    vendor: str
    total: int


INVOICE = Invoice(vendor="Acme", total=1250)
GOOD = '{"vendor": "Acme", "total": 1250}'
BAD = '{"vendor": "Acme", "total": "lots"}'
CUT = '{"vendor": "Acme", "total": 12'
PROMPT = "Acme billed us 1,250."
MODES = ["sync", "async", "stream", "astream"]

_COMMON = {"api_key": "key", "max_retries": 0, "temperature": 0.5}
_CLAUDE = "claude-sonnet-4-5"
CLIENTS = {
    "lc-openai": lambda url, n: ChatOpenAI(model="m", base_url=url, max_tokens=n, **_COMMON),
    "lc-responses": lambda url, n: ChatOpenAI(
        model="m", base_url=url, max_tokens=n, use_responses_api=True, **_COMMON
    ),
    "lc-anthropic": lambda url, n: ChatAnthropic(model=_CLAUDE, base_url=url, max_tokens=n, **_COMMON),
    "lc-gemini": lambda url, n: ChatGoogleGenerativeAI(
        model="gemini-custom", base_url=url, max_output_tokens=n, **_COMMON
    ),
    "lc-bedrock": lambda url, n: ChatBedrockConverse(
        model=f"anthropic.{_CLAUDE}-20250929-v1:0",
        endpoint_url=url,
        region_name="us-east-1",
        aws_access_key_id="id",
        aws_secret_access_key="key",
        max_tokens=n,
        temperature=0.5,
    ),
    "lc-ollama": lambda url, n: ChatOllama(model="m", base_url=url, num_predict=n, temperature=0.5),
    "li-openai": lambda url, n: OpenAI(model="gpt-4o", api_base=url, max_tokens=n, **_COMMON),
    "li-responses": lambda url, n: OpenAIResponses(
        model="gpt-4o", api_base=url, max_output_tokens=n, **_COMMON
    ),
    "li-openai-like": lambda url, n: OpenAILike(
        model="m", api_base=url, max_tokens=n, is_chat_model=True, is_function_calling_model=True, **_COMMON
    ),
    "li-anthropic": lambda url, n: Anthropic(model=_CLAUDE, base_url=url, max_tokens=n, **_COMMON),
    "li-ollama": lambda url, n: Ollama(
        model="m", base_url=url, context_window=2048, temperature=0.5, additional_kwargs={"num_predict": n}
    ),
}


def connect(name, server, limit=100):
    return CLIENTS[name](server.url, limit)


def wrap(model, schema=Invoice, **options):
    if isinstance(model, Runnable):
        return RunnableWithRepair(model, schema, **options)
    return ShieldProgram.from_defaults(schema, "{text}", llm=model, **options)


def results(wrapper, mode="sync", prompt=PROMPT):
    """Everything that one call gives, as a list."""
    is_langchain = isinstance(wrapper, Runnable)
    if mode == "sync":
        return [wrapper.invoke(prompt) if is_langchain else wrapper(text=prompt)]
    if mode == "stream":
        return list(wrapper.stream(prompt) if is_langchain else wrapper.stream_call(text=prompt))

    async def collect():
        if mode == "async":
            return [await (wrapper.ainvoke(prompt) if is_langchain else wrapper.acall(text=prompt))]
        return [
            item
            async for item in (
                wrapper.astream(prompt) if is_langchain else await wrapper.astream_call(text=prompt)
            )
        ]

    return RUNNER.run(collect())


def ask(model, schema=Invoice, mode="sync", prompt=PROMPT, **options):
    (result,) = results(wrap(model, schema, **options), mode, prompt)
    return result


RUNNER = asyncio.Runner(
    loop_factory=asyncio.new_event_loop
)  # One loop: async clients keep connections in it.
