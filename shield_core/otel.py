"""An opt-in listener that records spans and counters with OpenTelemetry."""

import time

from shield_core._adapter.entry import needs_extra
from shield_core._report.events import Event

with needs_extra("otel", "opentelemetry"):
    from opentelemetry import metrics, trace

__all__ = ["OpenTelemetryListener"]


class OpenTelemetryListener:
    """An `on_event` listener that records a span for each call, and counters.

    It uses OpenTelemetry's global providers unless it is given others.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("output_shield", tracer_provider=tracer_provider)
        meter = metrics.get_meter("output_shield", meter_provider=meter_provider)
        self._calls = meter.create_counter("output_shield.calls", "{call}", "Finished calls")
        self._reasks = meter.create_counter(
            "output_shield.reasks", "{request}", "Requests after a call's first"
        )
        self._repairs = meter.create_counter("output_shield.repairs", "{repair}", "Local repairs")
        self._tokens = meter.create_counter(
            "output_shield.repair_tokens", "{token}", "Tokens spent on retries"
        )

    def __call__(self, event: Event) -> None:
        labels = {
            "gen_ai.request.model": event.model,
            "gen_ai.output.type": "json",
            "output_shield.schema": event.schema,
            "output_shield.route": event.route,
        }
        for code in event.repairs:
            self._repairs.add(1, labels | {"output_shield.repair": code})
        if problem := event.kind or event.exception:
            labels["error.type"] = str(problem)
        if event.name == "repair.attempt":
            self._reasks.add(1, labels)
            return
        self._calls.add(1, labels)
        self._tokens.add(event.repair_tokens, labels)
        self._record_span(event, labels)

    def _record_span(self, event: Event, labels: dict[str, str]) -> None:
        # The span is made when the call ends, so that no state is kept for calls under way.
        start = time.time_ns() - int(event.seconds * 1e9)
        span = self._tracer.start_span(
            f"output_shield {event.schema}".strip(), attributes=labels, start_time=start
        )
        if event.usage.total_tokens and not event.usage.partial:
            span.set_attribute("gen_ai.usage.input_tokens", event.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", event.usage.output_tokens)
        span.set_attribute("output_shield.attempts", event.attempt + 1)
        span.set_attribute("output_shield.repairs", event.repairs)
        if event.session_id:
            span.set_attribute("gen_ai.conversation.id", event.session_id)
        if event.name == "repair.failed":
            span.set_status(trace.StatusCode.ERROR, labels.get("error.type"))
        span.end()
