"""A real agent in either framework, with tools that note what they were run with."""

from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import Runnable
from llama_index.core.agent.workflow import AgentStream, FunctionAgent

import langchain_shield
import llamaindex_shield
from tests.support.clients import RUNNER, is_older

ASK = "Pay Acme 1,250."


@dataclass
class Bank:
    ran: list = field(default_factory=list)
    streamed: list = field(default_factory=list)  # The pieces of the model's text, as they arrived.
    answer: str | None = None

    @property
    def tools(self):
        def pay(amount: int) -> str:
            """Pay the bill."""
            self.ran.append(("pay", amount))
            return "Paid."

        def notify(to: str = "all", lines: list[str] = []) -> str:  # noqa: B006
            """Send a note."""
            self.ran.append(("notify", to, lines))
            return "Sent."

        def balance() -> str:
            """Look up the balance."""
            self.ran.append(("balance",))
            return "9000"

        return [pay, notify, balance]

    def run(self, model, mode="sync", host="model", **options):
        """`host` is "model" for a shielded one, or in LangChain "middleware"."""
        if isinstance(model, Runnable):
            self._in_langchain(model, mode, host, options)
        else:
            RUNNER.run(self._in_llamaindex(model, mode, options))
        return self

    def _in_langchain(self, model, mode, host, options):
        if host == "model":
            agent = create_agent(langchain_shield.shield(model, **options), self.tools)
        else:
            agent = create_agent(model, self.tools, middleware=[langchain_shield.ShieldMiddleware(**options)])
        # One tool at a time, so that `ran` has the order of the calls.
        state, config = {"messages": [("user", ASK)]}, {"max_concurrency": 1}
        modes = ["messages", "values"]
        if mode == "stream" and is_older("langgraph", "1.2"):
            pytest.skip("This LangGraph gives its only thread to the stream, and hangs with any model.")

        async def collect():
            return [each async for each in agent.astream(state, config, stream_mode=modes)]

        if mode == "sync":
            items = [("values", agent.invoke(state, config))]
        elif mode == "async":
            items = [("values", RUNNER.run(agent.ainvoke(state, config)))]
        elif mode == "stream":
            items = list(agent.stream(state, config, stream_mode=modes))
        else:
            items = RUNNER.run(collect())
        messages = [item[0] for kind, item in items if kind == "messages"]
        self.streamed = [each.text for each in messages if each.type != "tool" and each.text]
        self.messages = items[-1][1]["messages"]
        self.answer = self.messages[-1].text

    async def _in_llamaindex(self, llm, mode, options):
        shielded = llamaindex_shield.shield(llm, **options)
        handler = FunctionAgent(tools=self.tools, llm=shielded, streaming="stream" in mode).run(ASK)
        events = [event async for event in handler.stream_events()]
        self.streamed = [event.delta for event in events if isinstance(event, AgentStream) and event.delta]
        self.answer = str(await handler)
