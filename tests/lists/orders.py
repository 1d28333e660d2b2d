"""The schemas and the data that these tests share."""

from pydantic import BaseModel

from tests.support.lister import document


class Line(BaseModel):
    name: str
    qty: int


class Order(BaseModel):
    vendor: str
    lines: list[Line]
    total: int


LINES = [{"name": f"part {letter}", "qty": 100 + n} for n, letter in enumerate("abcdefghijklmnopqrst")]
TEXT = document(LINES)
SHAPE = {"vendor": "Acme", "lines": "LIST", "total": 7}
ORDER = Order.model_validate(SHAPE | {"lines": LINES})
