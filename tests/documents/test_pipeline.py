"""The extractor in LlamaIndex's ingestion pipeline."""

import json
from datetime import date

import pytest
from llama_index.core.ingestion import IngestionCache, IngestionPipeline
from llama_index.core.schema import TextNode
from pydantic import BaseModel

from llamaindex_shield import ShieldExtractor
from tests.documents.stock import ROWS, TEXT, Row, Stock
from tests.documents.test_clients import reads
from tests.support import clients
from tests.support.event_loop import run_async
from tests.support.server import Reject


@pytest.fixture
def llm(server):
    return clients.connect("li-openai-like", server)


def metadata(extractor, *texts, cache=None):
    pipeline = IngestionPipeline(transformations=[extractor], cache=cache)
    nodes = run_async(pipeline.arun(nodes=[TextNode(text=text) for text in texts]))
    return [node.metadata for node in nodes]


def test_a_failed_node_does_not_lose_the_others(server, llm):
    server.script(lambda body: "I cannot." if "secret" in body.text else reads(body))
    extractor = ShieldExtractor(llm, Stock, chunk_size=200, route="text")
    assert metadata(extractor, TEXT, "A secret.", " ", "Owner: Bolt") == [
        {"owner": "Acme", "rows": ROWS},
        {"shield_error": "no_json"},
        {},
        {"owner": "Bolt", "rows": []},
    ]


def test_a_sync_pipeline(server):
    server.script(reads)
    extractor = ShieldExtractor(clients.connect("li-openai-like", server, reuse_client=False), Stock)
    (node,) = IngestionPipeline(transformations=[extractor]).run(nodes=[TextNode(text=TEXT)])
    assert node.metadata["rows"] == ROWS


class Dated(BaseModel):
    day: date
    tags: set[str]


@pytest.mark.parametrize(
    ("schema", "reply", "expected"),
    [
        (Dated, {"day": "2026-03-05", "tags": ["a"]}, None),
        (list[Row], ROWS[:1], {"value": ROWS[:1]}),
        ({"type": "object", "properties": {"n": {"type": "integer"}}}, {"n": 1}, None),
    ],
)
@pytest.mark.parametrize("include_raw", [False, True])
def test_metadata_is_json(server, llm, schema, reply, expected, include_raw):
    server.script(json.dumps(reply))
    extractor = ShieldExtractor(llm, schema, route="text", include_raw=include_raw)
    assert metadata(extractor, TEXT) == [expected or reply]


def test_a_providers_error_passes_through(server, llm):
    server.script(Reject(401, "Bad key."))
    with pytest.raises(Exception, match="Bad key"):
        metadata(ShieldExtractor(llm, Stock, num_workers=1), TEXT, TEXT, TEXT)
    assert len(server.sent) == 1


def test_the_cache_tells_extractors_apart(server, llm):
    class Other(Stock):
        note: str = ""

    extractors = [
        lambda: ShieldExtractor(llm, Stock),
        lambda: ShieldExtractor(llm, Other),
        lambda: ShieldExtractor(llm, Stock, "Take the stock."),
        lambda: ShieldExtractor(llm, Stock, chunk_size=9000),
        lambda: ShieldExtractor(llm, Stock, grounded=True),
        lambda: ShieldExtractor(llm, Stock, check=lambda stock: len(stock.rows) > 1),
        lambda: ShieldExtractor(llm, Stock, check=lambda stock: len(stock.rows) > 2),
        lambda: ShieldExtractor(clients.connect("li-openai-like", server, model="other"), Stock),
        lambda: ShieldExtractor(clients.connect("li-openai-like", server, temperature=0), Stock),
    ]
    server.script(reads)
    cache = IngestionCache()
    for build in extractors * 2:
        assert metadata(build(), TEXT, cache=cache)[0]["rows"] == ROWS
    assert len(server.sent) == len(extractors)


@pytest.mark.parametrize("client", [name for name in clients.CLIENTS if name.startswith("li-")])
def test_what_the_cache_is_told_is_json_and_the_same_each_time(server, client):
    first, second = (ShieldExtractor(clients.connect(client, server), Stock).to_dict() for _ in range(2))
    assert json.dumps(first) == json.dumps(second)


def test_the_cache_is_told_no_secret(server, llm):
    extractor = ShieldExtractor(clients.connect("li-openai-like", server, api_key="sk-secret"), Stock)
    assert "sk-secret" not in f"{extractor.to_dict()} {extractor!r} {extractor.to_json()}"
    assert extractor.to_dict() == ShieldExtractor(llm, Stock).to_dict()
