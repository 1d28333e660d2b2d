"""Each contender, set up as its own docs advise. All get the same limits.

A contender takes a `Server` and returns a function from a task to a validated model.
"""

import functools
from dataclasses import dataclass

OUTPUT_TOKENS = 256
MAX_CALLS = 3


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    key: str

    def chat_openai(self):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(
            model=self.model,
            base_url=self.url,
            api_key=self.key,
            temperature=0,
            max_tokens=OUTPUT_TOKENS,
            max_retries=0,
        )

    def sdk(self):
        from openai import OpenAI

        return OpenAI(base_url=self.url, api_key=self.key, max_retries=0)

    def request(self, task):
        messages = [{"role": "user", "content": task.prompt}]
        return {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": OUTPUT_TOKENS}


def shield(server, prompt=lambda task: task.prompt, **options):
    from langchain_shield import RunnableWithRepair

    model = server.chat_openai()
    limits = {"max_repairs": MAX_CALLS - 1, "max_output_tokens": OUTPUT_TOKENS}
    return lambda task: RunnableWithRepair(model, task.schema, **limits, **options).invoke(prompt(task))


def with_schema(task):
    from shield_core import format_instructions

    return [("system", format_instructions(task.schema, example=False)), ("human", task.prompt)]


def langchain(server):
    from langchain_core.output_parsers import PydanticOutputParser
    from langchain_core.prompts import ChatPromptTemplate

    system = "Answer the user query. Wrap the output in `json` tags\n{instructions}"
    prompt = ChatPromptTemplate([("system", system), ("human", "{query}")])
    model = server.chat_openai()

    def extract(task):
        parser = PydanticOutputParser(pydantic_object=task.schema)
        inputs = {"instructions": parser.get_format_instructions(), "query": task.prompt}
        return (prompt | model | parser).invoke(inputs)

    return extract


def llamaindex(server):
    from llama_index.core.program import LLMTextCompletionProgram
    from llama_index.llms.openai_like import OpenAILike

    llm = OpenAILike(
        model=server.model,
        api_base=server.url,
        api_key=server.key,
        is_chat_model=True,
        timeout=600,  # The same as the others have by default.
        temperature=0,
        max_tokens=OUTPUT_TOKENS,
        max_retries=0,
    )
    return lambda task: LLMTextCompletionProgram.from_defaults(
        output_cls=task.schema, prompt_template_str="{query}", llm=llm
    )(query=task.prompt)


def instructor(server):
    from instructor import Mode, from_openai

    client = from_openai(server.sdk(), mode=Mode.MD_JSON)
    return lambda task: client.chat.completions.create(
        response_model=task.schema, max_retries=MAX_CALLS - 1, **server.request(task)
    )


def pydantic_ai(server):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, PromptedOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=server.url, api_key=server.key, max_retries=0)
    model = OpenAIChatModel(server.model, provider=OpenAIProvider(openai_client=client))
    settings = {"temperature": 0, "max_tokens": OUTPUT_TOKENS}

    def extract(task):
        agent = Agent(model, output_type=PromptedOutput(task.schema), retries=MAX_CALLS - 1)
        return agent.run_sync(task.prompt, model_settings=settings).output

    return extract


def constrained(server):
    client = server.sdk()

    def extract(task):
        schema = {"name": task.schema.__name__, "schema": task.schema.model_json_schema()}
        completion = client.chat.completions.create(
            response_format={"type": "json_schema", "json_schema": schema}, **server.request(task)
        )
        return task.schema.model_validate_json(completion.choices[0].message.content)

    return extract


CONTENDERS = {
    "shield-auto": shield,
    "shield-auto-grounded": functools.partial(shield, grounded=True),
    "shield-auto-told": functools.partial(shield, prompt=with_schema, instructions=False),
    "shield-text": functools.partial(shield, route="text"),
    "shield-text-grounded": functools.partial(shield, route="text", grounded=True),
    "shield-json-mode": functools.partial(shield, route="json_mode"),
    "constrained": constrained,
    "langchain": langchain,
    "llamaindex": llamaindex,
    "instructor": instructor,
    "pydantic-ai": pydantic_ai,
}
