"""What the properties of agents share: a model that follows a plan, tools, and ways to run an agent."""

import os
from dataclasses import dataclass, field
from itertools import product
from random import Random

from tests.support.agents import Bank
from tests.support.invoices import MODES
from tests.support.server import Reject, Say

# SHIELD_DEPTH=10 tries ten times as many seeds, of which the usual ones are the first.
DEPTH = int(os.environ.get("SHIELD_DEPTH", "1"))
QUESTIONS = ["Pay what we owe Acme.", "Now settle the other bills."]


def way_to_run(client, seed):
    """Choose a host and a mode. A client's seeds go through all of them, and alternate in streaming."""
    hosts, modes = (["middleware", "model"], MODES) if client.startswith("lc") else (["model"], MODES[1::2])
    ways = list(product(hosts, modes))
    Random(client).shuffle(ways)
    alike = [(host, mode) for host, mode in ways if ("stream" in mode) == seed % 2]
    return alike[seed // 2 % len(alike)]


class Office(Bank):
    def write_file(self, path: str, content: str) -> str:
        """Write a file."""
        self.ran.append(("write_file", path, content))
        return f"Wrote {len(content)} characters."

    @property
    def tools(self):
        return [*super().tools, self.write_file]


@dataclass
class Step:
    """The replies to one step of an agent, in order. The last repeats if the model is asked again."""

    replies: list  # Each is a Say, or a function from the request to one.
    runs: list = field(default_factory=list)  # What the tools should note. Empty for a turn's answer.


class PlannedModel:
    """A script for the server that moves to the next step when the tools have run, and not before."""

    def __init__(self, office):
        self.office = office
        self.requests = []  # For each step so far, the requests that it took.

    def begin_turn(self, steps):
        self.steps, self.ran_before = iter(steps), None

    def __call__(self, request):
        if self.ran_before != len(self.office.ran):
            self.step, self.ran_before = next(self.steps, None), len(self.office.ran)
            self.requests.append([])
        if self.step is None:
            return Reject(418, f"A tool ran in place of the answer: {self.office.ran}")
        self.requests[-1].append(request)
        reply = self.step.replies[min(len(self.requests[-1]), len(self.step.replies)) - 1]
        return reply(request) if callable(reply) else reply


def structured(text, **more):
    """Give a structured answer in the way that the request asks for: as a call, or as text."""

    def reply(request):
        return Say(calls=(("Invoice", text),), **more) if "Invoice" in request.tools else Say(text, **more)

    reply.__qualname__ = f"structured({text!r}, {more})"  # For the report of a failure.
    return reply
