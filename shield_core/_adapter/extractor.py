"""An extractor's call: the prompt for a document, and its chunks as calls that run side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal

from shield_core._adapter.entry import begin
from shield_core._loop.call import Call
from shield_core._loop.configurable import Shared
from shield_core._loop.outcome import Outcome, conclude, outcome_of
from shield_core._loop.run import run
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Action, Flow, Run
from shield_core._loop.targets import AttemptResult, Plan, Target
from shield_core._prompt.few_shot import FewShot
from shield_core._providers.errors import exceeds_context
from shield_core._providers.vendors import ModelInfo
from shield_core._split.chunking import Chunk, Document, as_shown
from shield_core._split.extraction import Extraction, Job, as_part, is_too_long
from shield_core._split.sizing import smaller_chunks
from shield_core._types.messages import History, Message, Usage
from shield_core._types.options import text_of
from shield_core._validate.derived import lists_within

ChunkSize = int | Literal["auto"] | None

MAX_CHARACTERS = 50_000_000  # A report of 1,000 pages has about 3 million.
USUAL_CONCURRENCY = 8
_OWN_SOURCE = "An extractor takes no `source`: each document is its own."
_SIZE_FOR_LISTS = 20_000  # In one reply to a longer text, models lose items.


@dataclass(frozen=True)
class Sender:
    """An adapter's way to run a call whose one message is a prompt."""

    send: Callable[[str, Run[Outcome]], object]
    asend: Callable[[str, Run[Outcome]], Awaitable[object]]
    concurrency: int


@dataclass(frozen=True)
class DocumentSpec:
    """Holds what an extractor is to take from each document, and how."""

    output: OutputSpec
    instruction: str | None
    chunk_size: ChunkSize
    show_progress: bool

    def check(self, model: ModelInfo) -> None:
        """Raise now for whatever would spoil every call."""
        if model.own_route in ("native", "tool"):
            raise TypeError(
                "Give the extractor a plain chat model, with no response format or tool choice bound to it. "
                "Each chunk needs a schema of its own."
            )
        size = self.chunk_size
        if size not in ("auto", None) and not (type(size) is int and size > 0):
            raise ValueError(f"chunk_size is a positive number of characters, 'auto' or None, not {size!r}.")
        if not isinstance(self.instruction, str | None):
            raise TypeError(f"The instruction must be a str, not a {type(self.instruction).__name__}.")
        if self.output.settings.source is not None:
            raise TypeError(_OWN_SOURCE)

    def begin(
        self, document: object, model: ModelInfo, options: Mapping[str, Any], sender: Sender
    ) -> tuple[str, Run[Outcome]]:
        """Return the prompt for the whole document, and the call to run with it as the one message."""
        if not isinstance(options.get("source"), Shared | None):
            raise TypeError(_OWN_SOURCE)
        text = document_text(document)
        prompt = self.prompt(as_shown(text))
        if not self.output.is_enabled:
            return prompt, begin(self.output)
        return prompt, _DocumentCall(self, model, prompt, {**options, "source": text}, sender)

    def prompt(self, text: str) -> str:
        return f"{self.instruction}\n\n{text}" if self.instruction else text

    def chunks_of(self, document: Document) -> list[Chunk]:
        size = self.chunk_size
        if size == "auto":
            size = _SIZE_FOR_LISTS if lists_within(self.output.validator.public_index, [()]) else None
        if size and len(document.text) > size:
            return document.divide(document.whole, size)
        return [document.whole]


def document_text(document: object) -> str:
    """Return the text of a document, or of its pages with a blank line between them."""
    is_lazy = isinstance(document, Iterator)  # As from a loader's `lazy_load`.
    pages: list[str] = []
    length = 0
    for page in document if is_lazy or isinstance(document, list | tuple) else [document]:  # type: ignore[attr-defined]
        if isinstance(page, bytes | bytearray):
            raise TypeError("A document must be text, not bytes. Decode it, or read the file with a loader.")
        if page is None:
            raise TypeError("A document must be a str, a Document, a node or a list of them, not None.")
        pages.append(text_of(page, "A document") or "")
        if (length := length + len(pages[-1]) + 2) > MAX_CHARACTERS + 2:
            raise ValueError(f"The document is longer than the limit of {MAX_CHARACTERS:,} characters.")
    text = "\n\n".join(pages)
    if is_blank(text):
        raise ValueError("The document has no text. If it is a scanned PDF, run OCR on it first.")
    return text


def is_blank(text: str) -> bool:
    return not text.lstrip("\ufeff").strip()


class _DocumentCall(Call):
    """Sends a short document whole. A long one, or one that proves too long, is read in chunks."""

    def __init__(
        self, spec: DocumentSpec, model: ModelInfo, prompt: str, options: Mapping[str, Any], sender: Sender
    ) -> None:
        super().__init__(spec.output, model, History([Message("user", [prompt])]), options)
        self._document_spec, self._document, self._job_sender = spec, Document(options["source"]), sender

    def flow(self) -> Flow[Outcome]:
        with _progress(len(self._document.text), is_shown=self._document_spec.show_progress) as advance:
            return (yield from self._extract(advance))

    def _extract(self, advance: Callable[[int], object]) -> Flow[Outcome]:
        spec, document = self._document_spec, self._document
        examples = yield from self.choose_examples(document.text)
        self.sender.few_shot = examples.worded(spec.prompt)
        chunks, attempt = spec.chunks_of(document), None
        if len(chunks) == 1:
            attempt, chunks = yield from self._ask_whole()
            if attempt and len(chunks) == 1:
                advance(len(document.text))
                partial_data = None if attempt.is_ok else attempt.partial_data
                return (yield from conclude(self, attempt, partial_data=partial_data))

        with closing(_Pool(self, spec, examples, self._job_sender)) as pool:
            attempt, partial_data = yield from Extraction(self, document, pool, advance).read(chunks, attempt)
        return (yield from conclude(self, attempt, "", partial_data))

    def _ask_whole(self) -> Flow[tuple[AttemptResult | None, list[Chunk]]]:
        """Return the last attempt, if any was answered, and the chunks to read if it proved too long."""
        document = self._document
        try:
            attempt = yield from run(self, Plan(Target(self.spec, self.context)))
        except Exception as error:
            if exceeds_context(error) and len(chunks := smaller_chunks(document, document.whole, None)) > 1:
                return None, chunks
            raise
        if is_too_long(attempt):
            return attempt, smaller_chunks(document, document.whole, attempt)
        return attempt, [document.whole]


class _JobCall(Call):
    """Runs one job as a call with retries of its own. The document's call reports how it all ends."""

    def __init__(self, job: Job, prompt: str, whole: Call, pool: "_Pool") -> None:
        history = History([Message("user", [prompt])])
        super().__init__(job.target.spec, whole.model, history, {"session_id": whole.session_id})
        self.job, self.prompt, self._pool = job, prompt, pool

    def aborted(self, error: BaseException) -> None:
        return None

    @property
    def spent(self) -> Usage:
        return self._pool.spent

    def flow(self) -> Flow[Outcome]:
        job = self.job
        if job.cause and job.cause.hit_limit:  # Or a model that is stuck would double it at each division.
            self.sender.highest_limit = 0
        job.attempt = yield from run(self, job.plan)
        return replace(outcome_of(self, job.attempt), is_divided=bool(job.chunk) and job.is_too_long)


class _Pool(Action):
    """Runs a document's jobs side by side: in threads for a sync call, and as tasks for an async one."""

    def __init__(self, call: Call, spec: DocumentSpec, examples: FewShot, sender: Sender) -> None:
        self._call, self._spec, self._sender = call, spec, sender
        self._examples = examples.worded(lambda text: spec.prompt(as_part(text)))
        self._threads = ThreadPoolExecutor(sender.concurrency, thread_name_prefix="output-shield")
        self._calls: list[_JobCall] = []
        self._new: list[_JobCall] = []
        self._running: dict[Any, _JobCall] = {}  # By future or task.
        # What ended calls have spent, and the others. Threads read it, so it is replaced in one step.
        self._spending: tuple[Usage, tuple[_JobCall, ...]] = call.spent, ()

    @property
    def has_room(self) -> bool:
        return len(self._new) + len(self._running) < self._sender.concurrency

    @property
    def spent(self) -> Usage:
        ended, others = self._spending
        return sum((each.log.usage for each in others), ended)

    def objection(self) -> str | None:
        return self._call.budget.token_objection(self.spent)

    def start(self, job: Job) -> None:
        call = _JobCall(job, self._spec.prompt(job.text), self._call, self)
        if job.chunk:
            call.sender.few_shot = self._examples
        self._calls.append(call)
        self._new.append(call)
        self._spending = self._spending[0], (*self._spending[1], call)

    def wait(self) -> Flow[list[Job]]:
        jobs = []
        for future in (yield self) if self._new or self._running else ():
            call = self._running.pop(future)
            self._spending = self._spending[0] + call.log.usage, tuple(self._running.values())
            try:
                future.result()
            except Exception as error:
                call.job.error = error
            jobs.append(call.job)
        return jobs

    def run(self) -> Iterable[Future[object]]:
        while self._new:
            call = self._new.pop(0)
            self._running[self._threads.submit(copy_context().run, self._sender.send, call.prompt, call)] = (
                call
            )
        return wait(self._running, return_when=FIRST_COMPLETED).done

    async def arun(self) -> Iterable[asyncio.Future[object]]:
        while self._new:
            call = self._new.pop(0)
            self._running[asyncio.ensure_future(self._sender.asend(call.prompt, call))] = call
        return (await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED))[0]

    def close(self) -> None:
        """Cancel whatever still runs, and put all attempts in the document's log, in the document's order."""
        for future, call in self._running.items():
            call.budget.left["max_repairs"] = 0  # A thread cannot be cancelled, but it need not go on.
            future.cancel()
        self._threads.shutdown(wait=False)
        for call in sorted(self._calls, key=lambda call: call.job.chunk.start if call.job.chunk else inf):
            self._call.log.add_part(call.log, is_retry=call.job.cause is not None)


@contextmanager
def _progress(characters: int, *, is_shown: bool) -> Iterator[Callable[[int], object]]:
    if not is_shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm  # It draws a widget in a notebook, and is slow to import.

    with tqdm(total=characters, unit="char", unit_scale=True, desc="Extracting") as bar:
        yield bar.update
