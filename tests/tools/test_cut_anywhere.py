"""No tool runs with arguments that the model did not finish, and none runs twice. Seeded."""

import json
import random

import pytest

from tests.support import clients
from tests.support.agents import Bank
from tests.support.server import Say
from tests.tools.test_calls import HOSTS


def calls_from(rng):
    notes = {"to": rng.choice(["Zoë", 'a"}', "]"]), "lines": rng.sample(["x", "}", "\\"], rng.randint(1, 2))}
    calls = [("pay", {"amount": rng.randint(100, 9999)}), ("notify", notes)]
    return rng.sample(calls, 2)


def cuts(calls):
    """Every beginning of the calls, and whether its last call has an open bracket."""
    texts = [
        (name, json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))) for name, arguments in calls
    ]
    for index, (name, text) in enumerate(texts):
        for end in range(len(text) + 1):
            yield (*texts[:index], (name, text[:end])), 0 < end < len(text)


@pytest.mark.parametrize(
    ("client", "host"), [*HOSTS, ("lc-anthropic", "middleware"), ("li-anthropic", "model")]
)
@pytest.mark.parametrize("mode", ["async", "astream"])
def test_cut_at_every_position(server, client, host, mode):
    rng = random.Random(f"{client} {host} {mode}")
    calls, model = calls_from(rng), clients.connect(client, server)
    whole = Say(calls=tuple((name, json.dumps(arguments)) for name, arguments in calls))
    meant = sorted((name, *arguments.values()) for name, arguments in calls)
    for cut, is_open in cuts(calls):
        # Where the arguments arrive as written, their open bracket tells of the cut whatever the server says.
        finish = rng.choice(["length", "stop", None]) if is_open and "openai" in client else "length"
        server.script(Say(calls=cut, finish=finish), whole, "Done.")
        assert sorted(Bank().run(model, mode, host).ran) == meant, (cut, finish)
