"""Events for LlamaIndex's instrumentation."""

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events import BaseEvent

from shield_core import Event

dispatcher = get_dispatcher("llamaindex_shield")


class ShieldEvent(BaseEvent):
    """Carries a `shield_core.Event`, and its name, to instrumentation handlers."""

    name: str
    event: Event

    @classmethod
    def class_name(cls) -> str:
        return "ShieldEvent"
