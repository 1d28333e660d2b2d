import pytest

from tests.support import clients


@pytest.fixture(params=["lc-openai", "li-openai-like"])
def model(request, server):
    return clients.connect(request.param, server)


@pytest.fixture(params=["sync", "async"])
def ask(request, model):
    """One call through either framework, sync or async. The route is text unless a test says otherwise."""

    def ask(schema=clients.Invoice, **options):
        return clients.ask(model, schema, request.param, **{"route": "text", **options})

    return ask
