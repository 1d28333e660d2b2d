"""A real agent in either framework, with tools that note what they were run with."""

from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import Runnable
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer

import langchain_shield
import llamaindex_shield
from tests.support.clients import is_older
from tests.support.event_loop import run_async
from tests.support.server import FOLLOW_UP

ASK = "Pay Acme 1,250."


@dataclass
class Turn:
    """What an agent gave for one message of the user's."""

    answer: str
    messages: list  # The whole history so far.
    streamed: list  # The pieces of the model's text, as they arrived.
    value: object = None  # The structured response.


class _LangChainAgent:
    def __init__(self, model, tools, mode, host, options, settings):
        if mode == "stream" and is_older("langgraph", "1.3.6"):
            pytest.skip("This LangGraph gives its only thread to the stream, and hangs with any model.")
        middleware = [langchain_shield.ShieldMiddleware(**options)] if host in ("middleware", "both") else []
        middleware += settings.pop("middleware", [])
        model = langchain_shield.shield(model, **options) if host in ("model", "both") else model
        self.graph = create_agent(
            model, tools, middleware=middleware, checkpointer=InMemorySaver(), **settings
        )
        self.mode = mode

    def ask(self, text):
        # One tool at a time, so that they run in the order of the calls.
        request = {"messages": [("user", text)]}, {"max_concurrency": 1, "configurable": {"thread_id": "1"}}
        modes = ["messages", "values"] if "stream" in self.mode else ["values"]
        how = {"stream_mode": modes, "durability": "exit"}

        async def collect():
            return [each async for each in self.graph.astream(*request, **how)]

        items = run_async(collect()) if self.mode[0] == "a" else list(self.graph.stream(*request, **how))
        chunks = [item[0] for kind, item in items if kind == "messages"]
        streamed = [each.text for each in chunks if each.type != "tool" and each.text]
        *_, state = (item for kind, item in items if kind == "values")
        return Turn(state["messages"][-1].text, state["messages"], streamed, state.get("structured_response"))


class _LlamaIndexAgent:
    def __init__(self, llm, tools, mode, host, options, settings):
        llm = llm if host == "stock" else llamaindex_shield.shield(llm, **options)
        self.agent = FunctionAgent(tools=tools, llm=llm, streaming="stream" in mode, **settings)
        self.messages = []

    def ask(self, text):
        return run_async(self._ask(text))

    async def _ask(self, text):
        history = [ChatMessage.model_validate(each.model_dump()) for each in self.messages]
        memory = ChatMemoryBuffer.from_defaults(history, token_limit=10**6, tokenizer_fn=str.split)
        handler = self.agent.run(text, memory=memory)
        events = [event async for event in handler.stream_events()]
        streamed = [event.delta for event in events if isinstance(event, AgentStream) and event.delta]
        output = await handler
        self.messages = memory.get_all()
        return Turn(str(output), self.messages, streamed, output.structured_response)


def start_agent(model, tools, mode="sync", host="model", options=None, **settings):
    """Build an agent whose `ask(text)` returns a Turn, and continues from the stored history each time.

    `host` is "stock" for no shield and "model" for a shielded model. In LangChain it may also be "middleware"
    or "both". `options` go to the shield, and `settings` to the agent.
    """
    kind = _LangChainAgent if isinstance(model, Runnable) else _LlamaIndexAgent
    return kind(model, tools, mode, host, options or {}, settings)


@dataclass
class Bank:
    ran: list = field(default_factory=list)
    streamed: list = field(default_factory=list)  # The pieces of the model's text, as they arrived.
    answer: str | None = None

    def pay(self, amount: int) -> str:
        """Pay the bill."""
        self.ran.append(("pay", amount))
        return "Paid."

    def notify(self, to: str = "all", lines: list[str] = []) -> str:  # noqa: B006
        """Send a note."""
        self.ran.append(("notify", to, lines))
        return "Sent."

    def balance(self) -> str:
        """Look up the balance."""
        self.ran.append(("balance",))
        return "9000"

    @property
    def tools(self):
        return [self.pay, self.notify, self.balance]

    def run(self, model, mode="sync", host="model", **options):
        """Run an agent, and then one more turn, so that the server checks every message that was handed on.

        The server answers that turn by itself and keeps it out of `sent`. A test double has no rules.
        """
        agent = start_agent(model, self.tools, mode, host, options)
        turn = agent.ask(ASK)
        self.answer, self.messages, self.streamed = turn.answer, turn.messages, turn.streamed
        module = type(getattr(model, "bound", model)).__module__
        if not module.startswith(("tests.", "langchain_shield.testing", "llamaindex_shield.testing")):
            agent.ask(FOLLOW_UP)
        return self
