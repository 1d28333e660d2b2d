import json
import time

import jsonschema_rs
import pytest

from shield_core import ShieldRefusalError
from shield_core._loop.lessons import DETOUR_SECONDS
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE
from tests.support.server import Reject, Say, answer, found


def test_stepping_down_uses_no_repairs(server, ask):
    server.script(Reject(400), Reject(422), Reject(404, "no endpoint supports response_format"), BAD, GOOD)
    assert len(ask(route="auto", max_repairs=1, include_raw=True)["attempts"]) == 2
    assert server.routes == ["native", "tool", "json_mode", "text", "text"]


def test_lesson_is_for_one_model_and_schema(server, ask):
    server.script(lambda body: Reject(400) if body.route == "native" else Say(calls=(GOOD,)))
    for schema in (clients.Invoice, clients.Invoice, dict):
        ask(schema, route="auto")
    clients.ask(clients.connect("lc-openai", server))
    assert server.routes == ["native", "tool", "tool", "native", "tool", "native", "tool"]


@pytest.mark.parametrize(
    "chance",
    [
        "Acme billed 1,250.",
        Reject(500, "oops"),
        Reject(400, "Provider returned error"),
        Reject(400, "Grammar compilation timed out."),
    ],
)
def test_chance_event_must_repeat_and_then_expires(server, ask, monkeypatch, chance):
    def first_route(*replies):
        server.script(*replies, answer(GOOD))
        assert ask(route="auto") == INVOICE
        return server.routes[0]

    assert [first_route(chance), first_route(), first_route(chance), first_route(chance)] == ["native"] * 4
    assert first_route() != "native"
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + DETOUR_SECONDS)
    assert first_route() == "native"


def test_chance_event_does_not_undo_a_rejection(server, ask):
    server.script(Reject(400), Reject(500, "oops"), answer(GOOD))
    ask(route="auto")
    ask(route="auto")
    assert server.routes == ["native", "tool", "text", "tool"]


def test_first_error_is_raised_if_every_route_is_rejected(server, ask):
    server.script(Reject(400, "the first bad schema"), Reject(400, "another bad schema"))
    with pytest.raises(Exception, match="the first"):
        ask(route="auto")
    server.script(GOOD)
    ask(route="auto")
    assert server.routes == ["native"]


@pytest.mark.parametrize(
    "error", [Reject(429), Reject(503), Reject(404, "no such model"), Reject(400, "API key not valid")]
)
def test_no_step_down_for_other_errors(server, ask, error):
    server.script(error)
    with pytest.raises(Exception, match=error.message):
        ask(route="auto")
    assert len(server.sent) == 1


def test_chosen_route_does_not_step_down(server, ask):
    server.script(Reject(400))
    with pytest.raises(Exception, match="not supported"):
        ask(route="native")
    assert len(server.sent) == 1


@pytest.mark.parametrize("ignoring", ["Acme billed 1,250.", '```json\n{"company": "Acme"}\n```'])
def test_ignored_route_is_learnt_the_second_time(server, ask, ignoring):
    server.script(lambda body: GOOD if "Example" in body.text or len(body.turns) > 2 else ignoring)
    assert [ask(route="auto") for _ in range(3)] == [INVOICE] * 3
    assert len(server.sent) == 5


def test_prose_on_every_route_is_no_json(server, ask):
    server.script("I would rather not.")
    with pytest.raises(ShieldRefusalError):
        ask(route="auto")
    assert server.routes == ["native", "json_mode"]


def test_tool_route_with_equal_calls_or_none(server, ask):
    server.script(Say(calls=(GOOD, GOOD.replace(" ", ""))), GOOD)
    assert ask(route="tool") == ask(route="tool") == INVOICE
    assert server.sent[0].tools == [server.sent[0]["tool_choice"]["function"]["name"]] == ["Invoice"]


def test_arguments_that_are_not_json_are_restated_as_text(server, ask):
    server.script(Say(calls=("vendor=Acme",)), answer(GOOD))
    assert ask(route="tool") == INVOICE
    assert server.sent[1].turns[-2] == ("assistant", "vendor=Acme")
    assert not found(server.sent[1], "tool_calls", "tool_call_id")


def test_native_reply_is_validated_against_the_whole_schema(server, ask):
    schema = {
        "type": "object",
        "properties": {"sku": {"type": "string", "pattern": r"^\d{2}[\dx]$"}},
        "required": ["sku"],
    }
    server.script('{"sku": "1"}', '{"sku": "12x"}')
    assert ask(schema, route="native") == {"sku": "12x"}
    assert found(server.sent[0], "pattern") == ["^[0-9]{2}[0-9x]$"]
    assert found(server.sent[0], "strict") == [True]


@pytest.mark.parametrize(
    ("schema", "value"), [(int, 7), (str | None, None), ({"type": "array", "items": {"$ref": "#"}}, [[]])]
)
def test_other_roots_are_wrapped_on_the_wire(server, ask, schema, value):
    server.script(json.dumps({"value": value}))
    assert ask(schema, route="native") == value
    assert jsonschema_rs.is_valid(found(server.sent[0], "schema")[0], {"value": value})


def test_route_that_cannot_be_sent_is_an_error_at_construction(server):
    claude = clients.connect("lc-anthropic", server)
    with pytest.raises(ValueError, match="no 'json_mode' route"):
        clients.wrap(claude, route="json_mode")
    with pytest.raises(ValueError, match="open-ended"):
        clients.wrap(claude, dict[str, int], route="native")


def test_field_name_in_a_rejection_does_not_hide_it(server, ask):
    server.script(Reject(400, "Invalid schema: in context=('properties', 'billing_address')"), answer(GOOD))
    assert ask(route="auto") == INVOICE


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_server_that_rejects_the_usage_option_still_streams(server, model, mode):
    server.script(lambda body: Reject(400, "Unknown: stream_options") if "stream_options" in body else GOOD)
    assert clients.ask(model, mode=mode) == INVOICE
    assert server.routes == ["native", "native"]
