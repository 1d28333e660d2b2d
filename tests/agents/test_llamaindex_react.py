"""The real ReActAgent, with a ShieldReActParser and a shielded LLM."""

import pickle
from typing import Annotated

import pytest
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from llamaindex_shield import ShieldReActParser, ShieldTruncationError, shield
from llamaindex_shield.testing import ScriptedLLM
from shield_core import Grounded
from tests.support import clients
from tests.support.agents import ASK, Bank
from tests.support.event_loop import run_async
from tests.support.server import Say


def action(text, name="pay"):
    return f"Thought: It is due.\nAction: {name}\nAction Input: {text}"


GOOD, DONE, PAID = action('{"amount": 1250}'), "Thought: It is paid.\nAnswer: Done.", [("pay", 1250)]
INVENTED = '\nObservation: {"receipt": "12", "amount": "99"}\nThought: ok\nAnswer: Receipt 12.'


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def run(request, server):
    def run(*replies, client="li-openai-like", tools=None, shields=True, parses=True, **options):
        server.script(*replies)
        llm, bank = clients.connect(client, server), Bank()
        tools = tools or bank.tools
        parser = {"output_parser": ShieldReActParser(tools)} if parses else {}
        agent = ReActAgent(
            tools=tools, llm=shield(llm, **options) if shields else llm, streaming=request.param, **parser
        )

        async def ask():
            return str(await agent.run(ASK))

        assert run_async(ask()) == "Done."
        return bank.ran

    return run


def test_good_traffic_is_untouched(server, run):
    assert run(GOOD, DONE, shields=False, parses=False) == PAID
    stock = server.sent
    assert (run(GOOD, DONE), server.sent) == (PAID, stock)


@pytest.mark.parametrize(
    "reply",
    [
        GOOD + INVENTED,
        GOOD + "\n" + action('{"amount": 99}'),
        action('{"amount": "1250"}'),
        action("{'amount': 1250,}"),
        action('```json\n{"amount": 1250}\n```'),
        action('{"amount": 1250}', "functions.pay"),
        f"```\n{GOOD}\n```",
        GOOD + "\n\nI will wait for the result.",
        Say(GOOD + '\nObservation: {"rec', "length"),
    ],
)
def test_input_with_one_reading_costs_no_request(server, run, reply):
    assert (run(reply, DONE), len(server.sent)) == (PAID, 2)


def test_keyword_inside_a_string_does_not_end_the_input(run):
    assert run(action('{"to": "a\nObservation: b"}', "notify"), DONE) == [("notify", "a\nObservation: b", [])]


@pytest.mark.parametrize(
    "bad",
    [
        '{"amount": "lots"}',
        '{"amount": 1,250}',
        '{"amount": 12',
        '{"amount": 12' + INVENTED,
        '{"amount": 1250, "in": "JPY"}',
        '{"amount": 12}, "cents": 50',
        "1250",
    ],
)
def test_bad_input_never_runs(server, run, bad):
    assert run(action(bad), GOOD, DONE, shields=False) == PAID
    assert "Error while parsing" in server.sent[1].text


@pytest.mark.parametrize("client", ["li-openai-like", "li-anthropic", "li-ollama"])
@pytest.mark.parametrize(
    "truncated", [action('{"to": "{name} Lt', "notify"), action('{"amount": 12'), "Thought: Due.\nAction: pa"]
)
def test_limit_is_raised_for_a_truncated_action(server, run, client, truncated):
    assert run(Say(truncated, "length"), GOOD, DONE, client=client, parses=False) == PAID
    assert [body.limits for body in server.sent] == [{100}, {200}, {100}]


def test_action_that_stays_truncated_raises(run):
    with pytest.raises(ShieldTruncationError):
        run(Say(action('{"amount": 12'), "length"))


def test_truncated_answer_and_plain_chat_pass(server, run):
    assert (run(Say(DONE, "length")), len(server.sent)) == ([], 1)
    server.script(Say(action('{"amount": 12'), "length"))
    shield(clients.connect("li-openai-like", server)).chat([ChatMessage("Show me ReAct.")])
    assert len(server.sent) == 1


def test_suspicion_costs_one_request(server, run):
    odd = action(r'{"to": "id\text{1}"}', "notify")
    assert (run(odd, odd, DONE), len(server.sent)) == ([("notify", "id\text{1}", [])], 3)


def test_grounded_parameter(run):
    paid = []

    def pay(amount: Annotated[int, Grounded()]) -> str:
        paid.append(amount)
        return "Paid. Another 300 is due."

    def look_up(amount: int) -> str:
        raise LookupError(f"No bill of {amount}.")

    # The agent's own prompt has an example with the number 5, and so has the error.
    replies = (
        action('{"amount": 5}', "look_up"),
        *[action('{"amount": 5}')] * 2,
        GOOD,
        action('{"amount": 300}'),
    )
    run(*replies, DONE, tools=[pay, look_up])
    assert paid == [1250, 300]
    with pytest.raises(ValueError, match="no ShieldReActParser"):
        run(GOOD, tools=[pay], parses=False)
    with pytest.raises(TypeError, match="output_parser of a ReActAgent"):
        ShieldReActParser([pay]).parse(GOOD)


def test_safety_option_that_cannot_take_effect(run):
    with pytest.raises(ValueError, match="structured answer"):
        run(GOOD, grounded=True)


def test_parser_alone():
    parser = ShieldReActParser(Bank().tools)
    step = parser.parse(action('{"amount": "1250"}') + INVENTED)
    assert (step.thought, step.action, step.action_input) == ("It is due.", "pay", {"amount": 1250})
    assert parser.parse(DONE).response == "Done."
    with pytest.raises(ValueError, match="/amount"):
        parser.parse(action('{"amount": "lots"}'))
    assert pickle.loads(pickle.dumps(ShieldReActParser([]))).parse(GOOD).action_input == {"amount": 1250}


@pytest.mark.parametrize(("amount", "ran"), [('"1250"', PAID), ('"lots"', [])])
def test_predict_and_call_on_a_model_without_function_calling(amount, ran):
    bank = Bank()
    llm = shield(ScriptedLLM([action(f'{{"amount": {amount}}}')]))
    llm.predict_and_call(list(map(FunctionTool.from_defaults, bank.tools)), ASK)
    assert bank.ran == ran


@pytest.mark.parametrize("restores", [True, False])
def test_retry_loses_no_argument(server, run, restores):
    bad, lossy = action('{"to": "Ada", "lines": 5}', "notify"), action('{"lines": ["Hi"]}', "notify")
    whole = action('{"to": "Ada", "lines": ["Hi"]}', "notify")
    assert run(bad, lossy, whole if restores else lossy, DONE) == [
        ("notify", "Ada" if restores else "all", ["Hi"])
    ]
    assert "Your earlier reply had this key" in server.sent[2].text
