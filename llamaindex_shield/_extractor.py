"""The extractor: a value from a whole document, or from each node of an ingestion pipeline."""

import asyncio
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from inspect import isfunction
from types import CodeType
from typing import Any, Unpack

from llama_index.core.async_utils import run_jobs
from llama_index.core.extractors import BaseExtractor
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.schema import BaseNode, MetadataMode
from pydantic import BaseModel, PrivateAttr, TypeAdapter
from pydantic_core import to_jsonable_python

from llamaindex_shield._program import present
from llamaindex_shield._transport import LLMTransport, options_for, transport_for, unshielded
from shield_core import Options
from shield_core._adapter import (
    ChunkSize,
    DocumentSpec,
    Outcome,
    OutputSpec,
    Run,
    Sender,
    call_options,
    drivers,
    explains_options,
    is_blank,
)

_ERROR_KEY = "shield_error"
_SECRET = re.compile(r"key|secret|password|credential|authorization|token(?!s)|headers", re.IGNORECASE)
_NO_BEARING_ON_VALUES = ("on_event", "session_id", "partials")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|:\d{9,}")  # In a repr, and in a reference of Pydantic's.
_DEEPEST = 40


@explains_options
class ShieldExtractor(BaseExtractor):
    """Extracts a value from a document of any length. A long one is read in chunks, which are joined.

    In an `IngestionPipeline` it puts the top-level fields of each node's value into that node's metadata.
    A value that is not an object goes under `value`. A node that gives none gets `shield_error`, which holds
    the kind of failure, and the other nodes keep their values.

    Args:
        schema: A Pydantic model, any other type that Pydantic takes, or a JSON Schema dict.
        instruction: What to extract. It is plain text, and not a template.
        chunk_size: The most characters in a chunk. None sends the document whole. The default, "auto", is
            20,000 if the schema has a list, and otherwise None. What proves too long is divided in any case.
        include_raw: `extract_document` does not raise for a bad reply. It returns a dict of `raw`, `parsed`,
            `parsing_error`, `attempts`, `messages` and `evidence`.
        show_progress: Draw a progress bar, for a document's chunks or a pipeline's nodes.
        num_workers: The most requests at a time. The other fields of `BaseExtractor` are taken too.
    """

    metadata_mode: MetadataMode = MetadataMode.NONE  # A file's name is no evidence for a value.

    _llm: LLM = PrivateAttr()
    _spec: OutputSpec = PrivateAttr()
    _instruction: str | None = PrivateAttr()
    _chunk_size: ChunkSize = PrivateAttr()
    _include_raw: bool = PrivateAttr()
    _task: str = PrivateAttr()

    def __init__(
        self,
        llm: LLM,
        schema: object,
        instruction: str | None = None,
        *,
        chunk_size: ChunkSize = "auto",
        include_raw: bool = False,
        show_progress: bool = False,
        num_workers: int = 4,
        **options: Unpack[Options],
    ) -> None:
        own = {name: value for name, value in options.items() if name not in BaseExtractor.model_fields}
        inherited: dict[str, Any] = {name: value for name, value in options.items() if name not in own}
        super().__init__(show_progress=show_progress, num_workers=num_workers, **inherited)
        if isinstance(llm, StructuredLLM):
            raise TypeError("Give the extractor a plain LLM, because each chunk needs a schema of its own.")
        model = transport_for(llm, "").describe()
        self._llm, self._include_raw = unshielded(llm), include_raw
        self._spec, self._instruction, self._chunk_size = (
            OutputSpec(schema, options_for(llm, own), model),
            instruction,
            chunk_size,
        )
        self._documents.check(model)
        self._task = _digest(self._described_task())

    @classmethod
    def class_name(cls) -> str:
        return "ShieldExtractor"

    def __getstate__(self) -> dict[str, Any]:
        """`BaseComponent` would drop what does not pickle, and leave an extractor that cannot run."""
        return BaseModel.__getstate__(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        BaseModel.__setstate__(self, state)

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Return what a pipeline's cache knows this extractor by. The task and the LLM are digests."""
        settings = {name: value for name, value in self._llm.to_dict().items() if not isinstance(value, list)}
        llm = _digest([type(self._llm), self._llm.metadata.model_name, _without_secrets(settings)])
        return super().to_dict(**kwargs) | {"task": self._task, "llm": llm}

    def extract_document(self, document: object, **llm_kwargs: Any) -> Any:
        """Return the value of one document, or raise a `ShieldError`.

        Args:
            document: A string, a `Document`, a node, or a list of those, which are its pages.
            llm_kwargs: Passed to the LLM, apart from `context` and `session_id`, which hold for this call.
        """
        call, transport = self._begin(self._documents, document, llm_kwargs, nullcontext())
        return present(drivers.run(call, transport), transport, include_raw=self._include_raw)

    async def aextract_document(self, document: object, **llm_kwargs: Any) -> Any:
        """The async version of `extract_document`."""
        call, transport = self._begin(self._documents, document, llm_kwargs, nullcontext())
        return present(await drivers.arun(call, transport), transport, include_raw=self._include_raw)

    async def aextract(self, nodes: Sequence[BaseNode]) -> list[dict[str, Any]]:
        """Return the metadata for each node. A provider's error passes through."""
        slots, has_raised = asyncio.Semaphore(self.num_workers), False

        async def extract(node: BaseNode) -> dict[str, Any]:
            nonlocal has_raised
            try:
                return {} if has_raised else await self._metadata_for(node, slots)
            except Exception:
                has_raised = True  # `run_jobs` would go on with the other nodes, and pay for them.
                raise

        jobs = list(map(extract, nodes))
        return await run_jobs(jobs, show_progress=self.show_progress, workers=self.num_workers)

    async def _metadata_for(self, node: BaseNode, slots: asyncio.Semaphore) -> dict[str, Any]:
        text = node.get_content(metadata_mode=self.metadata_mode)
        if is_blank(text):
            return {}
        call, transport = self._begin(replace(self._documents, show_progress=False), text, {}, slots)
        outcome = await drivers.arun(call, transport)
        if outcome.error:
            return {_ERROR_KEY: outcome.error.last_error.kind.value}
        node.metadata.pop(_ERROR_KEY, None)  # From an earlier run.
        value = to_jsonable_python(outcome.value, by_alias=False, inf_nan_mode="null", fallback=str)
        return value if isinstance(value, dict) else {"value": value}

    @property
    def _documents(self) -> DocumentSpec:
        return DocumentSpec(self._spec, self._instruction, self._chunk_size, self.show_progress)

    def _begin(
        self, documents: DocumentSpec, document: object, llm_kwargs: dict[str, Any], slots: Any
    ) -> tuple[Run[Outcome], LLMTransport]:
        options = call_options(llm_kwargs, {})

        def transport_to(prompt: str) -> LLMTransport:
            transport = transport_for(self._llm, prompt, llm_kwargs)
            transport.slots = slots
            return transport

        def send(prompt: str, call: Run[Outcome]) -> Outcome:
            return drivers.run(call, transport_to(prompt))

        async def asend(prompt: str, call: Run[Outcome]) -> Outcome:
            return await drivers.arun(call, transport_to(prompt))

        sender = Sender(send, asend, self.num_workers)
        prompt, call = documents.begin(document, transport_to("").describe(), options, sender)
        return call, transport_to(prompt)

    def _described_task(self) -> list[Any]:
        documents, spec = self._documents, self._documents.output
        options = {name: value for name, value in spec.options.items() if name not in _NO_BEARING_ON_VALUES}
        rules = spec.schema if isinstance(spec.schema, dict | None) else TypeAdapter(spec.schema).core_schema
        return [spec.validator.schema_index.root, rules, documents.instruction, documents.chunk_size, options]


def _without_secrets(settings: Any) -> Any:
    """A new key does not make the results stale."""
    if not isinstance(settings, Mapping):
        return settings
    return {
        name: _without_secrets(value) for name, value in settings.items() if not _SECRET.search(str(name))
    }


def _digest(value: Any) -> str:
    return hashlib.sha256("\0".join(_described(value, set())).encode(errors="replace")).hexdigest()


def _described(value: Any, within: set[int]) -> Iterator[str]:
    """Describe a value in the same words in every process, and a function by its code and what it holds."""
    if id(value) in within or len(within) > _DEEPEST:
        return
    parts: Iterable[Any] = ()
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, set | frozenset):
        parts = sorted(map(_digest, value))
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isfunction(function := getattr(value, "__func__", value)):
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        parts = function.__code__, function.__defaults__, held, getattr(value, "__self__", None)
    elif type(value).__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
        parts = type(value), getattr(value, "__dict__", None)
    else:
        yield _ADDRESS.sub("", repr(value))
    for part in parts:
        yield from _described(part, within | {id(value)})
    yield ""
