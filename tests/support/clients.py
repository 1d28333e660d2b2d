"""The real clients, pointed at a loopback server, and one way to call either framework."""

import os
from copy import deepcopy
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name

import botocore.session
import pytest
from langchain_core.runnables import Runnable
from packaging.version import Version

from langchain_shield import RunnableWithRepair
from llamaindex_shield import ShieldProgram
from tests.support.event_loop import run_async
from tests.support.invoices import BAD, GOOD, INVOICE, MODES, PROMPT, TRUNCATED, Invoice  # noqa: F401

# Unless told not to, LiteLLM fetches these files as it is imported, and reads a .env file.
for _file in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS"):
    os.environ[f"LITELLM_LOCAL_{_file}"] = "True"
os.environ |= {"LITELLM_MODE": "PRODUCTION", "HF_HUB_OFFLINE": "1"}

# Each Bedrock client would read AWS's descriptions of its services anew, which takes longer than a test.
botocore.session.create_loader = cache(botocore.session.create_loader)


def _client(path, url="base_url", limit="max_tokens", **settings):
    """A function from a URL and a limit to a client. Its package is slow to import, so that waits."""

    def build(address, tokens, **more):
        given = _nested(url, address) | _nested(limit, tokens)
        return resolve_name(path)(**{"temperature": 0.5, **given, **deepcopy(settings), **more})

    return build


def _nested(path, value):
    name, _, rest = path.partition(".")
    return {name: _nested(rest, value) if rest else value}


_KEY = {"api_key": "key", "max_retries": 0}
_ONE_TRY = {"api_key": "key", "max_retries": 1}  # These clients count tries.
_CLAUDE = "claude-sonnet-4-5"
_AWS = {
    "model": f"anthropic.{_CLAUDE}-20250929-v1:0",
    "region_name": "us-east-1",
    "aws_access_key_id": "id",
    "aws_secret_access_key": "key",
}
_CHATS = {"is_chat_model": True, "is_function_calling_model": True}
_LI = "llama_index.llms"


def _openrouter(*place, **more):
    model = _client("langchain_openrouter:ChatOpenRouter", model="m", **_KEY)(*place, **more)
    model.client.sdk_configuration.retry_config = None  # Left unset, its SDK retries a 500 for an hour.
    return model


CLIENTS = {
    "lc-openai": _client("langchain_openai:ChatOpenAI", model="m", **_KEY),
    "lc-responses": _client("langchain_openai:ChatOpenAI", model="m", use_responses_api=True, **_KEY),
    "lc-anthropic": _client("langchain_anthropic:ChatAnthropic", model=_CLAUDE, **_KEY),
    "lc-gemini": _client(
        "langchain_google_genai:ChatGoogleGenerativeAI",
        limit="max_output_tokens",
        model="gemini-custom",
        **_KEY,
    ),
    "lc-bedrock": _client("langchain_aws:ChatBedrockConverse", "endpoint_url", max_retries=0, **_AWS),
    "lc-ollama": _client("langchain_ollama:ChatOllama", limit="num_predict", model="m"),
    "lc-groq": _client("langchain_groq:ChatGroq", model="m", **_KEY),
    "lc-mistral": _client("langchain_mistralai:ChatMistralAI", model="m", **_ONE_TRY),
    "lc-openrouter": _openrouter,
    "lc-litellm": _client(
        "langchain_litellm:ChatLiteLLM",
        "api_base",
        model="openai/gpt-4o",
        model_kwargs={"max_retries": 0},
        **_ONE_TRY,
    ),
    "li-openai": _client(f"{_LI}.openai:OpenAI", "api_base", model="gpt-4o", **_KEY),
    "li-responses": _client(
        f"{_LI}.openai:OpenAIResponses", "api_base", "max_output_tokens", model="gpt-4o", **_KEY
    ),
    "li-openai-like": _client(f"{_LI}.openai_like:OpenAILike", "api_base", model="m", **_CHATS, **_KEY),
    "li-anthropic": _client(f"{_LI}.anthropic:Anthropic", model=_CLAUDE, **_KEY),
    "li-ollama": _client(
        f"{_LI}.ollama:Ollama", limit="additional_kwargs.num_predict", model="m", context_window=2048
    ),
    "li-bedrock": _client(f"{_LI}.bedrock_converse:BedrockConverse", "endpoint_url", max_retries=1, **_AWS),
    "li-litellm": _client(
        f"{_LI}.litellm:LiteLLM",
        "api_base",
        model="openai/gpt-4o",
        additional_kwargs={"num_retries": 0},
        **_ONE_TRY,
    ),
}
if find_spec(f"{_LI}.google_genai"):  # It needs an older SDK than LangChain's client, so CI runs it apart.
    CLIENTS["li-gemini"] = _client(
        f"{_LI}.google_genai:GoogleGenAI",
        "http_options.base_url",
        model="gemini-custom",
        context_window=2048,
        **_KEY,
    )

_BUDGET = {"type": "enabled", "budget_tokens": 1024}
_WITH_BUDGET = {"max_tokens": 2000, "temperature": 1}
_LLAMA = {"model": "meta.llama3-1-70b-instruct-v1:0"}

# Clients with a model or a setting for which the server has further rules. The client's name is before the +.
VARIANTS = {
    "lc-anthropic+bound": {"model": "claude-sonnet-5-5", "temperature": None},
    "lc-anthropic+budget": {"thinking": _BUDGET, **_WITH_BUDGET},
    "lc-bedrock+bound": {"model": "anthropic.claude-sonnet-5-5", "temperature": None},
    "lc-bedrock+budget": {"additional_model_request_fields": {"thinking": _BUDGET}, **_WITH_BUDGET},
    "lc-bedrock+llama": _LLAMA,
    "lc-gemini+signed": {"model": "gemini-3-pro-preview"},
    "lc-responses+stored": {"use_previous_response_id": True},
    "lc-openai+alternating": {"model": "gemma-3"},
    "lc-litellm+deepseek": {"model": "deepseek/deepseek-v4-pro"},
    "li-anthropic+bound": {"model": "claude-sonnet-5-5"},
    "li-anthropic+budget": {"thinking_dict": _BUDGET, **_WITH_BUDGET},
    "li-bedrock+bound": {"model": "anthropic.claude-sonnet-5-5"},
    "li-bedrock+budget": {"thinking": _BUDGET, **_WITH_BUDGET},
    "li-bedrock+llama": _LLAMA,
    "li-responses+stored": {"track_previous_responses": True},
    "li-openai-like+mistral": {"model": "mistral-large"},
    "li-openai-like+alternating": {"model": "gemma-3"},
}
if "li-gemini" in CLIENTS:
    VARIANTS["li-gemini+signed"] = {"model": "gemini-3-pro-preview"}

# Older releases break their own streams (docs/routes.md), and these need a newer langchain-core than we do.
_SOUND_SINCE = {"lc-mistral": ("langchain-mistralai", "1.2.1"), "lc-litellm": ("langchain-litellm", "0.8")}


def is_older(package, release):
    return Version(version(package)) < Version(release)


def connect(name, server, limit=100, **settings):
    """Build a client by its name in CLIENTS or in VARIANTS."""
    if name in VARIANTS:
        settings = deepcopy(VARIANTS[name]) | settings
        name = name.partition("+")[0]
    if name in _SOUND_SINCE and is_older(*_SOUND_SINCE[name]):
        pytest.skip("This release of the client is not supported.")
    return CLIENTS[name](server.url, limit, **settings)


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

    return run_async(collect())


def ask(model, schema=Invoice, mode="sync", prompt=PROMPT, **options):
    (result,) = results(wrap(model, schema, **options), mode, prompt)
    return result
