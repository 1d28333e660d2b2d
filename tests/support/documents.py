"""Runs the extractor's core against a scripted model, with no server and no framework."""

import json
from dataclasses import dataclass, field

from shield_core._adapter import DocumentSpec, OutputSpec, Sender, drivers
from tests.support.event_loop import run_async
from tests.support.fake_model import FakeModel
from tests.support.stepping import model

INSTRUCTION = "Extract it."


def is_last_request(prompt):
    """Whether the prompt asks about the fields that the join left open."""
    return "read in parts" in prompt


@dataclass
class Reading:
    outcome: object = None
    prompts: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    events: list = field(default_factory=list)
    previews: list = field(default_factory=list)

    @property
    def data(self):
        assert self.outcome.error is None, self.outcome.error
        return json.loads(self.outcome.json)

    @property
    def last_requests(self):
        return list(filter(is_last_request, self.prompts))


def read(schema, document, answer, chunk_size="auto", *, mode="sync", concurrency=1, facts=None, **options):
    """`answer` is given a prompt with any feedback. It returns data, a Reply, or an error to raise."""
    reading, info = Reading(), model(**facts or {})

    def transport(prompt):
        def reply(request):
            reading.requests.append(request)
            reading.prompts.append(text := "\n".join([prompt, *(turn.text for turn in request.turns)]))
            given = answer(text)
            return given if isinstance(given, Exception) or hasattr(given, "usage") else json.dumps(given)

        return FakeModel(reply)

    output = OutputSpec(schema, {"route": "text", "on_event": reading.events.append, **options})
    sender = Sender(
        lambda prompt, call: drivers.run(call, transport(prompt)),
        lambda prompt, call: drivers.arun(call, transport(prompt)),
        concurrency,
    )
    prompt, call = DocumentSpec(output, INSTRUCTION, chunk_size, False).begin(document, info, {}, sender)
    if mode == "async":
        reading.outcome = run_async(drivers.arun(call, transport(prompt)))
    else:
        *reading.previews, reading.outcome = drivers.stream(
            call, transport(prompt), streaming=mode == "stream"
        )
    return reading
