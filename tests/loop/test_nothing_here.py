"""A schema of `X | None`: the model hears that null is an answer, and the caller gets None."""

import pytest

from tests.support.clients import CLIENTS, GOOD, INVOICE, MODES, Invoice, connect, results, wrap
from tests.support.server import answer

SAID = "If the input holds nothing of the kind that is asked for, the answer is "


@pytest.mark.parametrize(
    ("route", "null"),
    [
        ("native", '{"value": null}'),
        ("tool", '{"value": null}'),
        ("json_mode", '{"value": null}'),
        ("text", "null"),
    ],
)
def test_on_every_route(server, ask, route, null):
    server.script(answer(null))
    assert ask(Invoice | None, route=route) is None
    (sent,) = server.sent
    assert sent.text.count(SAID + null) == 1


@pytest.mark.parametrize("route", ["native", "tool", "json_mode", "text"])
def test_a_value_still_comes_back(server, ask, route):
    server.script(answer(GOOD if route == "text" else f'{{"value": {GOOD}}}'))
    assert ask(Invoice | None, route=route) == INVOICE


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("client", CLIENTS)
def test_through_every_client(server, client, mode):
    server.script(lambda sent: answer("null" if sent.route == "text" else '{"value": null}')(sent))
    assert results(wrap(connect(client, server), Invoice | None), mode) == [None]
    assert SAID in server.sent[0].text
