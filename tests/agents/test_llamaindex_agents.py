"""LlamaIndex's FunctionAgent under a shield. Each test goes on past the repair, against the strict server."""

import json
from typing import Annotated

import pytest
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import (
    ChatMessage,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
)
from llama_index.core.schema import Document, TextNode
from llama_index.core.tools import FunctionTool

from llamaindex_shield import ShieldProgram, ShieldRepairError, shield
from llamaindex_shield.testing import ScriptedLLM, tool_call
from shield_core import Grounded
from tests.support import clients, invoices, wire
from tests.support.agents import ASK, Bank, start_agent
from tests.support.event_loop import run_async
from tests.support.invoices import INVOICE, MODES, Invoice
from tests.support.server import FOLLOW_UP, Reject, Say, answer, found

every_client = pytest.mark.parametrize("client", [name for name in clients.CLIENTS if name.startswith("li-")])
both_modes = pytest.mark.parametrize("mode", ["async", "astream"])


def pay(arguments, text="", **more):
    return Say(
        text, calls=(("pay", arguments if isinstance(arguments, str) else json.dumps(arguments)),), **more
    )


GOOD, INVALID, TRUNCATED = (
    pay({"amount": 1250}),
    pay({"amount": "lots"}),
    pay('{"amount": 12', finish="length"),
)
WRITTEN = '<tool_call>{"name": "pay", "arguments": {"amount": 1250}}</tool_call>'
PAID, DONE = [("pay", 1250)], "Done."


def events_of(agent, text=ASK):
    async def collect():
        handler = agent.run(text)
        events = [event async for event in handler.stream_events()]
        await handler
        return events

    return run_async(collect())


def respond(llm, mode, tools, messages, **kwargs):
    """Return the last response of `chat_with_tools`, or of its async or streaming version."""
    arguments = {"tools": list(map(FunctionTool.from_defaults, tools)), "chat_history": messages, **kwargs}

    async def last():
        return [each async for each in await llm.astream_chat_with_tools(**arguments)][-1]

    return {
        "sync": lambda: llm.chat_with_tools(**arguments),
        "async": lambda: run_async(llm.achat_with_tools(**arguments)),
        "stream": lambda: list(llm.stream_chat_with_tools(**arguments))[-1],
        "astream": lambda: run_async(last()),
    }[mode]()


def calls_of(llm, response):
    return [(each.tool_name, each.tool_kwargs) for each in llm.get_tool_calls_from_response(response, False)]


def thinking_in(messages):
    return [block for each in messages for block in each.blocks if isinstance(block, ThinkingBlock)]


# What is handed on can be sent again


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("client", ["li-anthropic+bound", "li-responses+stored", "li-litellm"])
def test_own_loop_goes_on_after_a_repair(server, client, mode):
    # With stored responses, the client itself sends a reasoning item twice.
    thinking = {} if "stored" in client else {"thinking": "It is due."}
    first = {"sum": 1} if "anthropic" in client else '{"amount": 1,250}'  # Claude sends only valid JSON.
    server.script(*(pay(each, **thinking) for each in (first, {"amount": "x"}, {"amount": "1250"})), DONE)
    llm, tools, history = shield(clients.connect(client, server)), Bank().tools, [ChatMessage(ASK)]
    response = respond(llm, mode, tools, history)
    (call,) = llm.get_tool_calls_from_response(response)
    assert call.tool_kwargs == {"amount": 1250}
    history += [
        response.message,
        ChatMessage("Paid.", role="tool", additional_kwargs={"tool_call_id": call.tool_id}),
    ]
    assert calls_of(llm, respond(llm, mode, tools, history)) == []
    assert (len(server.sent), server.violations) == (4, [])


@both_modes
@pytest.mark.parametrize(
    ("client", "first", "kept"),
    [
        ("li-anthropic+bound", INVALID, 0),
        ("li-anthropic+bound", TRUNCATED, 1),
        ("li-anthropic+budget", INVALID, 2),
    ],
)
def test_thinking_is_taken_off_only_if_it_is_bound_to_our_turns(server, client, first, kept, mode):
    server.script(first, pay({"amount": 1250}, thinking="It is due."), DONE)
    bank = Bank().run(clients.connect(client, server), mode)
    assert (bank.ran, len(thinking_in(bank.messages))) == (PAID, kept)


def test_program_records_messages_that_can_be_sent_again(server):
    server.script(Say(invoices.BAD, thinking="Hm."), Say(invoices.GOOD, thinking="Ah."))
    llm = clients.connect("li-anthropic+bound", server)
    record = clients.ask(llm, route="text", include_raw=True)
    assert found(server.sent[1], "thinking") == ["Hm."]
    assert llm.chat(
        [ChatMessage(invoices.PROMPT), *record["messages"], ChatMessage(FOLLOW_UP)]
    ).message.content


@both_modes
@pytest.mark.parametrize(
    ("replies", "continues"),
    [([TRUNCATED, GOOD], True), ([pay('{"amount": 1,250}'), GOOD], True), ([Say(WRITTEN)], False)],
)
def test_stored_responses(server, replies, continues, mode):
    server.script(*replies, DONE)
    assert Bank().run(clients.connect("li-responses+stored", server), mode).ran == PAID
    *during, after = (body.get("previous_response_id") for body in server.sent)
    assert (set(during), after) == ({None}, list(server.responses)[-3] if continues else None)


def test_stored_answer_call_is_not_continued_from(server):
    server.script(answer(invoices.GOOD))
    llm = clients.connect("li-responses+stored", server)
    assert clients.ask(llm, route="tool") == INVOICE
    assert llm.chat([ChatMessage(FOLLOW_UP)]).message.content


def test_repair_keeps_further_fields_of_a_call(server, monkeypatch):
    def with_signature(*args):
        body = wire.openai_chat(*args)
        for call in body["choices"][0]["message"]["tool_calls"] or ():
            call["extra_content"] = {"signature": "sealed"}
        return body

    monkeypatch.setitem(wire.BY_PATH, "/completions", with_signature)
    server.script(pay("{'amount': 1250}"), DONE)
    assert Bank().run(clients.connect("li-litellm", server), "async").ran == PAID
    assert found(server.sent[1], "signature") == ["sealed"]


@both_modes
@pytest.mark.parametrize(
    "error",
    [
        Reject(500, "Failed to parse tool call arguments as JSON"),
        Reject(400, "Failed to call a function.", {"code": "tool_use_failed", "failed_generation": "pay("}),
    ],
)
def test_bad_call_that_the_server_reports_as_an_error(server, error, mode):
    server.script(error, GOOD, DONE)
    assert Bank().run(clients.connect("li-openai-like", server), mode).ran == PAID


@both_modes
def test_limit_that_billing_rejects(server, mode):
    message = "More credits, or fewer max_tokens. You requested up to 200 tokens, but can only afford 160."
    server.script(TRUNCATED, Reject(402, message), GOOD, DONE)
    assert Bank().run(clients.connect("li-openai-like", server), mode).ran == PAID
    assert [body["max_tokens"] for body in server.sent] == [100, 200, 160, 100]


# Streams


def piece(arguments, id=None, name=None, index=0):
    return {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("pieces", "amounts"),
    [
        ([piece({"amount": 1250}, "a", "pay")], [1250]),
        (
            [piece("", "a", "pay"), piece('{"amount": 1}'), piece("", "b", "pay"), piece('{"amount": 2}')],
            [1, 2],
        ),
        ([piece('{"amo', "a", "pay"), piece('{"amount": 12'), piece('{"amount": 1250}')], [1250]),
        ([piece('{"amount":', "a", "pay"), piece(" 1250}", "a", "pay")], [1250]),
        ([piece('{"amount": 1}', "a", "pay"), piece('{"amount": 1}', "a", "pay", 1)], [1, 1]),
        ([piece('{"amount": 1}', "", "pay"), piece('{"amount": 2}', "", "pay", 1)], [1, 2]),
    ],
)
def test_streamed_calls_are_put_together_from_their_raw_pieces(server, monkeypatch, pieces, amounts):
    def stream(say, calls, body):
        if not calls:
            return wire.openai_chat(say, calls, body)
        choices = [{"delta": {"tool_calls": [each]}} for each in pieces] + [
            {"delta": {}, "finish_reason": "tool_calls"}
        ]
        return wire.sse([{"id": "c", "choices": [{"index": 0, **each}]} for each in choices])

    monkeypatch.setitem(wire.BY_PATH, "/completions", stream)
    server.script(GOOD, DONE)
    bank = Bank().run(clients.connect("li-openai-like", server), "astream")
    assert (sorted(amount for _, amount in bank.ran), len(server.sent)) == (amounts, 2)


@pytest.mark.parametrize("search", ["done", "open"])
def test_arguments_of_a_server_tool_are_kept_apart(server, monkeypatch, search):
    def call_first(say, calls, body):
        """Move the search after the call. The client goes by the order of the events."""
        events = original(say, calls, body)
        start = next((at for at, event in enumerate(events) if b'"type": "tool_use"' in event), None)
        return events if start is None else [events[0], *events[start:-2], *events[1:start], *events[-2:]]

    original = wire.BY_PATH["/messages"]
    monkeypatch.setitem(wire.BY_PATH, "/messages", call_first)
    server.script(pay({"amount": 1250}, search=search), DONE)
    assert (Bank().run(clients.connect("li-anthropic", server), "astream").ran, len(server.sent)) == (PAID, 2)


@pytest.mark.parametrize(("second", "replaced"), [("Sorry, paying 1250.", True), ("I will pay lots.", False)])
def test_stream_says_when_its_words_are_replaced(server, second, replaced):
    replies = pay({"amount": "lots"}, "I will pay lots."), pay({"amount": 1250}, second), DONE
    server.script(*replies)
    llm = shield(clients.connect("li-openai", server))
    events = events_of(FunctionAgent(tools=Bank().tools, llm=llm))
    assert "".join(each.delta for each in events if isinstance(each, AgentStream)) == "I will pay lots.Done."
    assert [each.text for each in events if each.get("type") == "shield.text_replaced"] == [second] * replaced
    server.script(*replies)
    last = respond(llm, "stream", Bank().tools, [ChatMessage(ASK)])
    assert last.additional_kwargs.get("shield_text_replaced") == (second if replaced else None)


# Turns that do nothing, and calls that stay invalid


@both_modes
@pytest.mark.parametrize(
    "nothing", [Say(thinking="I should pay."), Say(f"<think>{WRITTEN}</think>"), Say(finish="tool_calls")]
)
def test_turn_that_does_nothing_is_asked_again(server, nothing, mode):
    server.script(nothing, GOOD, DONE)
    assert Bank().run(clients.connect("li-openai-like", server), mode).ran == PAID


@every_client
@both_modes
def test_invalid_call_becomes_the_tools_error_result(server, client, mode):
    server.script(*[Say(calls=(("balance", "{}"), *INVALID.calls))] * 3, GOOD, DONE)
    bank = Bank().run(clients.connect(client, server), mode)
    assert bank.ran == [("balance",), *PAID]
    (error,) = [each.content for each in bank.messages if each.role == "tool" and "not run" in each.content]
    assert "/amount" in error
    assert error in server.sent[3].text


def test_invalid_call_does_not_reach_a_function_that_takes_anything(server):
    ran = []

    def pay(amount: int, **more) -> str:
        ran.append(amount)
        return "Paid."

    server.script(INVALID, GOOD, DONE)
    tool = FunctionTool.from_defaults(pay, return_direct=True)
    agent = FunctionAgent(tools=[tool], llm=shield(clients.connect("li-openai", server), max_repairs=0))
    results = [each for each in events_of(AgentWorkflow([agent])) if isinstance(each, ToolCallResult)]
    assert (ran, [(each.tool_name, each.tool_output.is_error) for each in results]) == (
        [1250],
        [("pay", True), ("pay", False)],
    )


@pytest.mark.parametrize("mode", MODES)
def test_invalid_call_raises_outside_an_agent(server, mode):
    server.script(INVALID)
    with pytest.raises(ShieldRepairError, match="/amount"):
        respond(shield(clients.connect("li-openai", server)), mode, Bank().tools, [ChatMessage(ASK)])


@both_modes
@pytest.mark.parametrize(
    "call", [("pay", '{"amount": 1250, "currency": "JPY"}'), ("balance", '{"of": "Acme"}')]
)
def test_function_without_kwargs_forbids_other_keys(server, call, mode):
    server.script(Say(calls=(call,)), GOOD, DONE)
    bank = Bank().run(clients.connect("li-openai", server), mode)
    assert (bank.ran, [each.content for each in bank.messages if each.role == "tool"]) == (PAID, ["Paid."])


# Text does not become an action


@pytest.mark.parametrize(
    ("client", "choice"),
    [("li-anthropic", {"type": "none"}), ("li-openai", "none"), ("li-openai", "balance")],
)
def test_text_is_no_call_that_tool_choice_forbids(server, client, choice):
    server.script(WRITTEN, Say(calls=(("balance", "{}"),)) if choice == "balance" else WRITTEN)
    llm = shield(clients.connect(client, server))
    response = respond(llm, "sync", Bank().tools, [ChatMessage(ASK)], tool_choice=choice)
    assert "pay" not in dict(calls_of(llm, response))


@pytest.mark.parametrize(
    "block",
    [
        TextBlock(text=json.dumps({"body": WRITTEN})),
        CitableBlock(title="Mail", source="inbox", content=WRITTEN),
        DocumentBlock(data=WRITTEN.encode(), document_mimetype="text/plain"),
    ],
)
def test_call_that_any_block_holds_stays_text(block):
    llm = shield(ScriptedLLM([WRITTEN] * 2, is_function_calling_model=True))
    response = respond(llm, "sync", Bank().tools, [ChatMessage(blocks=[TextBlock(text="Quote it."), block])])
    assert (calls_of(llm, response), response.message.content) == ([], WRITTEN)


@both_modes
def test_call_that_the_model_shows_after_making_it_does_not_run_again(server, mode):
    server.script(GOOD, WRITTEN, DONE)
    assert Bank().run(clients.connect("li-openai", server), mode).ran == PAID


# Grounding


def grounded_tools(ran):
    def pay(amount: Annotated[int, "In euros.", Grounded()]) -> str:
        ran.append(amount)
        return "Paid."

    def look_up(amount: int) -> str:
        if amount:
            raise LookupError(f"No bill of {amount}.")
        return "The other bill is for 300."

    return [pay, look_up]


@both_modes
def test_grounded_parameter(server, mode):
    def look_up(amount):
        return Say(calls=(("look_up", json.dumps({"amount": amount})),))

    ran, invented = [], pay({"amount": 999})
    server.script(look_up(999), *[invented] * 6, GOOD, DONE, look_up(0), invented, pay({"amount": 300}), DONE)
    agent = start_agent(clients.connect("li-openai", server), grounded_tools(ran), mode)
    agent.ask(ASK)
    assert ran == [1250]
    agent.ask("And the other?")
    assert ran == [1250, 300]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grounded": True}, "structured answer"),
        ({"check": bool}, "structured answer"),
        ({"check_tools": False}, "Grounded"),
    ],
)
def test_safety_option_that_cannot_take_effect(options, words):
    llm = ScriptedLLM([], is_function_calling_model=True)
    with pytest.raises(ValueError, match=words):
        start_agent(llm, grounded_tools([]), options=options).ask(ASK)


@pytest.mark.parametrize("in_workflow", [False, True])
def test_safety_option_applies_to_an_agents_structured_answer(in_workflow):
    replies = [tool_call({"amount": 1250}, "pay"), DONE, {"vendor": "Acme", "total": 999}, INVOICE]
    inner, bank = ScriptedLLM(replies, is_function_calling_model=True), Bank()
    agent = FunctionAgent(
        tools=bank.tools, llm=shield(inner, grounded=True), output_cls=None if in_workflow else Invoice
    )

    async def run():
        return await (AgentWorkflow([agent], output_cls=Invoice) if in_workflow else agent).run(ASK)

    assert (run_async(run()).structured_response, bank.ran) == (INVOICE.model_dump(), PAID)


class Messages:
    """A template that gives its messages as they are."""

    output_parser, template_vars, kwargs, template_var_mappings, function_mappings = None, (), {}, None, None

    def __init__(self, *messages):
        self.messages = list(messages)

    def format_messages(self, llm):
        return self.messages


def read(messages, *replies, **options):
    return ShieldProgram.from_defaults(
        Invoice, prompt=Messages(*messages), llm=ScriptedLLM(replies), grounded=True, **options
    )()


def test_grounding_reads_every_block():
    assert (
        read([ChatMessage(blocks=[CitableBlock(title="Acme", source="x", content="Billed 1,250.")])], INVOICE)
        == INVOICE
    )
    with pytest.raises(ShieldRepairError, match="not text"):
        read([ChatMessage(blocks=[TextBlock(text="Acme's bill."), ImageBlock(image=b"png")])], INVOICE)


def test_our_feedback_is_no_source_and_the_same_words_of_a_user_are():
    asked, invented = ChatMessage(invoices.PROMPT), {"vendor": "Acme", "total": 999}
    kept = read([asked], invented, INVOICE, include_raw=True)["messages"]
    assert "999" in kept[1].content
    assert read([asked, *kept, ChatMessage("Again.")], invented, INVOICE) == INVOICE
    assert read([asked, ChatMessage(kept[1].content)], invented).total == 999


@pytest.mark.parametrize(
    "source",
    [Document(text=invoices.PROMPT), TextNode(text=invoices.PROMPT), [Document(text="Acme"), "1,250"]],
)
def test_source_as_a_document_a_node_or_pages(source):
    globex = {"vendor": "Globex", "total": 300}
    messages = [ChatMessage("Globex billed 300."), ChatMessage(invoices.PROMPT)]
    assert read(messages, globex, INVOICE, source=source) == INVOICE
    program = ShieldProgram.from_defaults(
        Invoice, "{text}", llm=ScriptedLLM([globex, INVOICE]), grounded=True
    )
    assert program(text="Globex billed 300.", source=source) == INVOICE
