"""The extractor in both frameworks, through the real clients."""

import json
import pickle
import threading

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from llama_index.core import Document as LlamaDocument
from llama_index.core.schema import TextNode

import langchain_shield
import llamaindex_shield
from langchain_shield.testing import ScriptedChatModel
from shield_core import RepairStats, ShieldRefusalError, to_row
from tests.documents.stock import ROWS, STOCK, TEXT, Row, Stock, stock_in
from tests.support import clients
from tests.support.event_loop import run_async
from tests.support.server import Reject, answer


def reads(body):
    return answer(json.dumps(stock_in(body.text)))(body)


def extractor(model, schema=Stock, instruction="Take {stock}.", chunk_size=100, **options):
    package = langchain_shield if isinstance(model, Runnable) else llamaindex_shield
    return package.ShieldExtractor(model, schema, instruction, chunk_size=chunk_size, **options)


def extract(extractor, document=TEXT, mode="sync"):
    if isinstance(extractor, Runnable):
        return clients.results(extractor, mode, document)[-1]
    if mode == "sync":
        return extractor.extract_document(document)
    return run_async(extractor.aextract_document(document))


@pytest.mark.parametrize("mode", clients.MODES)
@pytest.mark.parametrize("route", ["native", "tool", "json_mode", "text"])
def test_every_route(server, model, route, mode):
    server.script(reads)
    assert extract(extractor(model, route=route), mode=mode) == STOCK
    assert set(server.routes) == {route} and len(server.sent) > 3
    assert all("Take {stock}." in body.text for body in server.sent)


@pytest.mark.parametrize("client", clients.CLIENTS)
def test_every_client(server, client):
    server.script(reads)
    assert extract(extractor(clients.connect(client, server), chunk_size=250)) == STOCK


@pytest.mark.parametrize("route", ["native", "tool", "json_mode"])
def test_a_list_at_the_root_and_a_last_request(server, model, route):
    def reply(body):
        rows = [ROWS[0]] if "read in parts" in body.text else stock_in(body.text)["rows"]
        return answer(json.dumps({"value": rows}))(body)

    server.script(reply)
    assert extract(extractor(model, list[Row], route=route), f"{TEXT}\nsku100 x 500") == STOCK.rows
    assert "read in parts" in server.sent[-1].text


@pytest.mark.parametrize("page", [str, Document, lambda text: LlamaDocument(text=text)])
def test_pages_and_their_evidence(server, model, page):
    server.script(reads)
    record = extract(extractor(model, include_raw=True), list(map(page, TEXT.split("\n\n"))))
    start, end = record["evidence"]["/rows/29/sku"].spans[0]
    assert record["parsed"] == STOCK and TEXT[start:end] == "sku129"
    assert to_row(record)["attempts"] == len(server.sent)
    assert pickle.loads(pickle.dumps(record["attempts"])) == record["attempts"]


def test_a_record_holds_the_error(server, model):
    server.script(lambda body: "I cannot." if "sku115" in body.text else reads(body))
    record = extract(extractor(model, route="text", include_raw=True))
    assert record["parsed"] is None and isinstance(record["parsing_error"], ShieldRefusalError)
    assert ROWS[29] in record["parsing_error"].partial_data["rows"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_document_that_overruns_the_context_window(server, model, mode):
    too_long = Reject(400, "This model's maximum context length is 4096 tokens.")
    server.script(lambda body: too_long if body.text.count(" x ") > 12 else reads(body))
    assert extract(extractor(model, chunk_size=None), mode=mode) == STOCK


class Meeting:
    """Answers only once `size` requests are waiting, and notes the most that ever were."""

    def __init__(self, size):
        self.size, self.most, self.now, self.lock, self.met = size, 0, 0, threading.Lock(), threading.Event()

    def __call__(self, body):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
            if self.now == self.size:
                threading.Timer(0.05, self.met.set).start()  # One more would arrive by then.
        self.met.wait(10)
        with self.lock:
            self.now -= 1
        return reads(body)


@pytest.mark.parametrize("call", ["invoke", "ainvoke", "batch", "abatch"])
def test_langchain_keeps_to_max_concurrency(server, call):
    server.script(meeting := Meeting(3))
    method = getattr(extractor(clients.connect("lc-openai", server)), call)
    result = method([TEXT, TEXT] if "batch" in call else TEXT, {"max_concurrency": 3})
    result = run_async(result) if call.startswith("a") else result
    assert result in (STOCK, [STOCK, STOCK]) and meeting.most == 3


@pytest.mark.parametrize("mode", ["sync", "async", "nodes"])
def test_llamaindex_keeps_to_num_workers(server, mode):
    server.script(meeting := Meeting(3))
    extract_with = extractor(clients.connect("li-openai-like", server), num_workers=3)
    if mode == "nodes":
        run_async(extract_with.aextract([TextNode(text=TEXT), TextNode(text=TEXT)]))
    else:
        extract(extract_with, mode=mode)
    assert meeting.most == 3


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_finished_chunks_are_not_paid_for_again(server, mode):
    extract_with = extractor(clients.connect("lc-openai", server, cache=InMemoryCache()))
    server.script(lambda body: Reject(429, "Slow down.") if "sku129" in body.text else reads(body))
    with pytest.raises(Exception, match="Slow down"):
        extract(extract_with, mode=mode)
    server.script(reads)
    assert extract(extract_with, mode=mode) == STOCK and len(server.sent) == 1
    assert extract(extract_with, mode=mode) == STOCK and len(server.sent) == 1


def test_a_document_that_was_divided_after_a_truncated_reply_is_cached_too(server):
    def short_of_room(body):
        text = json.dumps(stock_in(body.text))
        return answer(text[:400], "length" if len(text) > 400 else "stop")(body)

    server.script(short_of_room)
    extract_with = extractor(clients.connect("lc-openai", server, cache=InMemoryCache()), chunk_size=None)
    assert extract(extract_with) == STOCK
    server.script()
    assert extract(extract_with) == STOCK and not server.sent


def test_statistics_count_a_document_as_one_call(server, model):
    server.script(reads)
    stats = RepairStats()
    record = extract(extractor(model, on_event=stats, include_raw=True))
    assert stats.total.calls == 1 and stats.total.usage == record["attempts"].usage


@pytest.mark.parametrize("is_shown", [True, False])
def test_progress(server, model, capsys, is_shown):
    server.script(reads)
    extract(extractor(model, show_progress=is_shown))
    assert ("100%" in capsys.readouterr().err) == is_shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chunk_size": 0}, "chunk_size"),
        ({"chunk_size": "big"}, "chunk_size"),
        ({"source": TEXT}, "source"),
        ({"instruction": 7}, "instruction"),
        ({"max_repair": 1}, "max_repairs"),
    ],
)
def test_bad_options_are_refused_at_once(model, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        extractor(model, **options)


def stock_in_messages(messages):
    return json.dumps(stock_in(messages[-1].text))


def test_it_is_a_runnable_that_pickles():
    extract_with = pickle.loads(pickle.dumps(extractor(ScriptedChatModel(stock_in_messages))))
    chain = str.strip | extract_with | (lambda stock: len(stock.rows))
    assert chain.batch([TEXT, "Owner: Bolt"]) == [30, 0]
    assert extract_with.get_output_jsonschema()["title"] == "Stock"


def test_it_reads_all_that_a_streaming_step_sends():
    def pieces(inputs):
        yield from next(inputs).partition("\n")

    extract_with = extractor(ScriptedChatModel(stock_in_messages))
    assert list((pieces | extract_with).stream(TEXT)) == [STOCK]
