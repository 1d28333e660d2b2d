"""Every provider's real client, on every route, whole and streamed, sync and async."""

import pytest

import langchain_shield
import llamaindex_shield
from shield_core import Partial, ShieldRefusalError, ShieldTruncationError
from tests.support.clients import (
    BAD,
    CLIENTS,
    GOOD,
    INVOICE,
    MODES,
    TRUNCATED,
    ask,
    connect,
    is_older,
    results,
    wrap,
)
from tests.support.event_loop import run_async
from tests.support.server import Reject, Say, answer, found

ROUTES = ("native", "tool", "json_mode", "text")
every_client = pytest.mark.parametrize("client", CLIENTS)
every_route = pytest.mark.parametrize(
    ("client", "route"),
    [
        (client, route)
        for client in CLIENTS
        for route in ROUTES
        if not (route == "json_mode" and client.endswith(("anthropic", "bedrock")))
    ],
)


def two_modes(route):
    """Return one whole and one streamed mode. Over its routes, each client meets all four."""
    return ("sync", "astream") if route in ("native", "json_mode") else ("async", "stream")


def one_mode(client, route):
    """Return a mode, so that each client and each route meets several."""
    return MODES[(list(CLIENTS).index(client) + ROUTES.index(route)) % len(MODES)]


def has_usage(client, mode):
    return not (client == "li-litellm" and "stream" in mode)


@every_route
def test_retry_after_an_invalid_reply(server, client, route):
    model = connect(client, server)
    for mode in two_modes(route):
        server.script(answer(BAD), answer(GOOD))
        record = ask(model, mode=mode, route=route, include_raw=True)
        assert record["parsed"] == INVOICE, mode
        usage = record["attempts"].usage
        counts = usage.input_tokens, usage.output_tokens, usage.total_tokens
        assert counts == ((14, 6, 20) if has_usage(client, mode) else (0, 0, 0)), mode
        assert server.routes == [route, route]
        is_instructed = route in ("json_mode", "text")
        shows_schema_itself = client.endswith(
            ("anthropic", "gemini", "bedrock", "groq", "mistral", "openrouter")
        )
        is_hidden_by_server = route == "native" and not shows_schema_itself
        assert ("Schema:" in server.sent[0].text) == (is_instructed or is_hidden_by_server)
        assert ("Example" in server.sent[0].text) == is_instructed
        assert "/total: Input should be a valid integer" in server.sent[1].text


def test_error_for_the_other_frameworks_model_shows_no_key(server):
    with pytest.raises(TypeError, match=r"schema second, not an instance of OpenAI first\.$"):
        langchain_shield.RunnableWithRepair(connect("li-openai", server), int)


@pytest.mark.parametrize("client", ["lc-ollama", "li-ollama", "lc-openai", "li-openai-like"])
@pytest.mark.parametrize("instructions", [True, False])
def test_local_model_is_shown_a_wrapped_schema_unless_the_caller_objects(server, client, instructions):
    server.script('{"value": [1, 2]}')
    assert ask(connect(client, server), list[int], route="native", instructions=instructions) == [1, 2]
    assert ('under the one key "value"' in server.sent[0].text) == instructions


@pytest.mark.parametrize("client", ["lc-openai", "li-openai-like"])
@pytest.mark.parametrize("route", ["native", "json_mode", "text"])
def test_usage_of_a_stream_that_repeats_its_role(server, client, route):
    for mode in MODES:
        server.script(Say(GOOD, repeats_role=True))
        record = ask(connect(client, server), mode=mode, route=route, include_raw=True)
        assert (record["parsed"], record["attempts"].usage.total_tokens) == (INVOICE, 10), mode


@every_route
def test_truncated_reply_is_asked_again_with_twice_the_limit(server, client, route):
    model = connect(client, server)
    mode = one_mode(client, route)
    server.script(answer(TRUNCATED + "}", "length"))
    with pytest.raises(ShieldTruncationError) as caught:
        ask(model, mode=mode, route=route, max_output_tokens=300)
    assert [body.limits for body in server.sent] == [{100}, {200}, {300}], mode
    assert [found(body, "temperature") for body in server.sent] == [[0.5]] * 3
    assert server.sent[0].text == server.sent[2].text
    assert caught.value.usage.total_tokens == 30 * has_usage(client, mode), mode


@every_route
def test_refusal_costs_one_call(server, client, route):
    model, flags_refusals = connect(client, server), not client.endswith("ollama")
    flag = "content_filter" if client.endswith(("groq", "mistral", "openrouter", "litellm")) else "refusal"
    drops_streamed_refusals = client == "lc-openai" and is_older("langchain-openai", "1.7.4")
    mode = "sync" if drops_streamed_refusals else one_mode(client, route)
    server.script(Say("I cannot do that.", flag if flags_refusals else "stop"))
    with pytest.raises(ShieldRefusalError) as caught:
        ask(model, mode=mode, route=route)
    assert caught.value.last_error.kind == ("refusal" if flags_refusals else "no_json"), mode
    # Unflagged prose after a request with no instructions may just be an ignored route.
    assert len(server.sent) == (1 if flags_refusals or route in ("json_mode", "text") else 2)
    assert caught.value.usage.total_tokens == 10 * len(server.sent) * has_usage(client, mode)


@pytest.mark.parametrize(
    ("client", "route"),
    [
        *((client, route) for client in CLIENTS for route in ("native", "tool")),
        *((client, route) for client in ("lc-openai", "li-openai-like") for route in ("json_mode", "text")),
    ],
)
def test_list_at_the_root(server, client, route):
    server.script(answer("[4, 7]" if route == "text" else '{"value": [4, 7]}'))
    assert ask(connect(client, server), list[int], route=route) == [4, 7]


@every_route
def test_snapshots_come_before_the_value(server, client, route):
    server.script(answer(GOOD))
    *snapshots, value = results(wrap(connect(client, server), route=route, partials=True), "stream")
    assert value == INVOICE
    assert all(isinstance(snapshot, Partial) for snapshot in snapshots)
    assert {"vendor": "Acme"} in [snapshot.data for snapshot in snapshots]
    assert snapshots[-1].data == {"vendor": "Acme", "total": 1250}


@every_client
def test_auto_steps_down_and_remembers(server, client):
    model = connect(client, server)
    for mode in ("stream", "sync"):
        server.script(lambda body: GOOD if body.route == "text" else Reject(400))
        assert ask(model, mode=mode, max_repairs=0) == INVOICE
        assert (len(server.sent) > 1) == (mode == "stream")


@every_client
@pytest.mark.parametrize("error", [Reject(401, "no"), Reject(400, "The maximum context length is 8 tokens")])
def test_other_errors_pass_through(server, client, error):
    server.script(error)
    with pytest.raises(Exception, match=error.message) as caught:
        ask(connect(client, server))
    assert not isinstance(caught.value, langchain_shield.ShieldError)
    assert len(server.sent) == 1


@every_client
@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_each_replayed_call_has_its_result(server, client, mode):
    server.script(Say(calls=(BAD, GOOD)), answer(GOOD))
    record = ask(connect(client, server), mode=mode, route="tool", include_raw=True)
    assert (record["attempts"][0].error.kind, record["parsed"]) == ("ambiguous", INVOICE)
    assert server.sent[1].text.count("several different answers") == 2
    if not client.endswith(("gemini", "ollama", "mistral")):  # These pair by order, or by ids of their own.
        assert server.sent[1].text.count("call_1_0") == server.sent[1].text.count("call_1_1") >= 2


@every_client
@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_unparsable_arguments_are_not_closed_for_us(server, client, mode):
    server.script(Say(calls=('{"total": 1250, "vendor": "Ac',)), answer(GOOD))
    assert ask(connect(client, server), mode=mode, route="tool") == INVOICE
    assert len(server.sent) == 2


@every_client
@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_error_in_mid_stream_passes_through(server, client, mode):
    server.script(Say(GOOD, drop_after=6))
    with pytest.raises(Exception, match=r"(?i)connection|incomplete|payload|prematurely") as caught:
        ask(connect(client, server), mode=mode)
    assert not isinstance(caught.value, langchain_shield.ShieldError)
    assert len(server.sent) == 1


RAISE_FOR_NO_REASON = ("lc-bedrock", "lc-litellm", "li-litellm")


@pytest.mark.parametrize("client", [name for name in CLIENTS if name not in RAISE_FOR_NO_REASON])
def test_stream_with_no_finish_reason(server, client):
    model = connect(client, server)
    server.script(Say(GOOD, finish=None))
    assert ask(model, mode="stream", route="text") == INVOICE
    server.script(Say(TRUNCATED, finish=None))
    with pytest.raises(ShieldTruncationError):
        ask(model, mode="stream", route="text", max_repairs=0)


@pytest.mark.parametrize("client", ["lc-anthropic", "lc-bedrock", "li-anthropic", "li-bedrock"])
def test_full_context_window_is_not_retried(server, client):
    server.script(Say(TRUNCATED, "context"))
    with pytest.raises(ShieldTruncationError, match="context window"):
        ask(connect(client, server))
    assert len(server.sent) == 1


@every_client
def test_open_map_is_never_sent_closed(server, client):
    server.script(answer('{"a": 1}'))
    assert ask(connect(client, server), dict[str, int]) == {"a": 1}
    assert found(server.sent[0], "additionalProperties") in ([{"type": "integer"}], [])
    assert True not in found(server.sent[0], "strict")


@every_client
def test_probe(server, client):
    replies = {"native": "A spider has eight legs.", "tool": Reject(400, "no tools here")}
    server.script(lambda body: replies.get(body.route, '{"count": 8}'))
    adapter, model = (
        langchain_shield if client.startswith("lc") else llamaindex_shield,
        connect(client, server),
    )
    report = adapter.probe(model)
    assert report.findings["native"] == "ignored"
    assert "no tools here" in report.findings["tool"]
    assert report.working == server.routes[2:]
    assert run_async(adapter.aprobe(model)).working == report.working
