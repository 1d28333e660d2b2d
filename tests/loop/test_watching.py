import asyncio
import dataclasses
import logging
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langchain_shield.testing import ScriptedChatModel, cut, fenced, refused, tool_call, wrong_type
from llamaindex_shield.testing import ScriptedLLM
from shield_core import Event, RepairStats, validate_and_repair
from shield_core.otel import OpenTelemetryListener
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE, RUNNER, Invoice


def test_events_and_log(server, ask, caplog):
    server.script(BAD, f"```json\n{GOOD}\n```")
    caplog.set_level(logging.DEBUG, "shield_core")
    events = []
    ask(on_event=[events.append], session_id="s1")
    summary = [
        (e.name, e.attempt, e.kind, e.repairs, e.paths, e.usage.total_tokens, e.repair_tokens) for e in events
    ]
    assert summary == [
        ("repair.attempt", 1, "schema", (), ("/total",), 10, 0),
        ("repair.success", 1, None, ("fence",), (), 20, 10),
    ]
    assert {(e.session_id, e.route, e.model, e.schema) for e in events} == {("s1", "text", "m", "Invoice")}
    assert [record.shield_event for record in caplog.records if record.name == "shield_core"] == events
    with pytest.raises(dataclasses.FrozenInstanceError):
        events[0].attempt = 2


def test_event_paths_hold_no_model_output():
    events = []
    validate_and_repair('[{"secret": "x"}]', list[dict[str, int]], on_event=events.append)
    assert [event.paths for event in events] == [("/*/*",)]


def test_listener_that_raises_only_warns(server, ask):
    server.script(GOOD)
    later = []
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert ask(on_event=[lambda event: 1 / 0, later.append]) == INVOICE
    assert len(later) == 1


def test_opentelemetry():
    spans, metrics, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    listener = OpenTelemetryListener(tracer_provider=tracers, meter_provider=MeterProvider([metrics]))
    model = ScriptedChatModel([BAD, fenced(GOOD), refused()])
    for _ in range(2):
        clients.ask(model, on_event=listener, session_id="s1", include_raw=True)
    success, failure = spans.get_finished_spans()
    expected = {
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.conversation.id": "s1",
    }
    assert expected.items() <= success.attributes.items()
    assert (success.status.is_ok, failure.status.is_ok, failure.attributes["error.type"]) == (
        True,
        False,
        "refusal",
    )
    counted = metrics.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    totals = {
        each.name.rpartition(".")[2]: sum(point.value for point in each.data.data_points) for each in counted
    }
    assert totals == {"calls": 2, "reasks": 1, "repairs": 2, "repair_tokens": 20}


def feed(stats, rate, calls, rng):
    for _ in range(calls):
        stats(Event("repair.success", model="m", repairs=("fence",) * (rng.random() < rate)))


def test_drift_is_reported_once_and_not_by_chance():
    drifts, rng = [], random.Random(1)
    stats = RepairStats(on_drift=drifts.append)
    feed(stats, 0.1, 3000, rng)
    assert drifts == stats.drifts() == []
    feed(stats, 0.6, 60, rng)
    (drift,) = drifts
    assert drift.earlier_rate < 0.15 < 0.3 < drift.recent_rate
    assert [each.model for each in stats.drifts()] == ["m"]


def test_memory_is_bounded():
    stats = RepairStats()
    for n in range(1000):
        stats(Event("repair.failed", kind="schema", model=f"m{n}", paths=(f"/{n}",)))
    assert stats.total.calls == 1000
    assert max(len(stats.groups), *(len(tally.paths) for tally in stats.groups.values())) <= 201


def test_tables_and_cards_escape_text():
    stats = RepairStats()
    stats(Event("repair.success", model="<b>m"))
    assert str(stats).split("\n")[1].split() == ["<b>m", "-", "1", "1", "0", "0", "0", "0%", "0"]
    reply = '{"total": "<b>m"}'
    record = clients.ask(ScriptedChatModel([reply, GOOD]), include_raw=True)
    for drawn in (stats, record["attempts"], validate_and_repair(reply, Invoice)):
        assert "&lt;b&gt;m" in drawn._repr_html_()
        assert "<b>m" not in drawn._repr_html_()
    assert "b&gt;m" not in validate_and_repair(reply, Invoice, include_previous_output=False)._repr_html_()


@pytest.mark.parametrize("scripted", [ScriptedChatModel, ScriptedLLM])
@pytest.mark.parametrize("concurrency", ["threads", "asyncio"])
def test_a_thousand_concurrent_calls(scripted, concurrency):
    values = [Invoice(vendor=f"v{n}", total=n) for n in range(1000)]
    plans = [
        [[value], [fenced(value)], [cut(value), wrong_type(value), tool_call(value)], [refused()]][n % 4]
        for n, value in enumerate(values)
    ]
    replies, stats = [iter(plan) for plan in plans], RepairStats()
    wrapper = clients.wrap(
        scripted(lambda messages: next(replies[int(messages[1].content)])), include_raw=True, on_event=stats
    )
    prompts = list(map(str, range(1000)))

    async def all_at_once():
        call = wrapper.ainvoke if scripted is ScriptedChatModel else lambda text: wrapper.acall(text=text)
        return await asyncio.gather(*map(call, prompts))

    with ThreadPoolExecutor(64) as pool:
        in_threads = concurrency == "threads"
        records = (
            list(pool.map(lambda text: clients.results(wrapper, "sync", text)[0], prompts))
            if in_threads
            else RUNNER.run(all_at_once())
        )
    assert [record["parsed"] for record in records] == [None if v.total % 4 == 3 else v for v in values]
    assert [record["attempts"].usage.total_tokens for record in records] == [20 * len(plan) for plan in plans]
    total = stats.total
    assert (total.first_try, total.repaired, total.reasked, total.failed) == (250, 250, 250, 250)
    assert (total.reasks, total.tokens, total.repair_tokens) == (500, 30_000, 10_000)
    assert (total.repairs["fence"], total.failures, total.paths) == (250, {"refusal": 250}, {"/total": 250})
