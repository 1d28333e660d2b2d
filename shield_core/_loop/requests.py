"""What a question looks like on each route."""

from shield_core._checks.contract import Contract
from shield_core._loop.channel import Model, Request
from shield_core._loop.question import Question
from shield_core._prompt.brief import Brief
from shield_core._prompt.instructions import instructions_for
from shield_core._providers.wire import WRAPPER_KEY, to_wire, wire_schema
from shield_core._read.reader import Reader
from shield_core._records.options import Route
from shield_core._schema.shape import Shape


def wrapper_key(contract: Contract, model: Model, route: Route) -> str | None:
    """The key that the answer goes under, on a route that needs an object at the root."""
    if model.own_format or route == "text":
        return None
    if route == "json_mode":  # It promises an object, and asks for no particular one.
        return WRAPPER_KEY if contract.types and "object" not in contract.types else None
    return WRAPPER_KEY if wire_schema(contract).wrapped else None


def request_for(
    reader: Reader,
    question: Question,
    route: Route,
    *,
    wrapper: str | None,
    instructs: bool,
    shows_schema: bool,
    limit: int | None,
) -> Request:
    contract, style = reader.contract, reader.settings.schema_style
    if question.patch:
        # The parts' schema stands in for the whole, with no example: a struggling model would copy from it.
        schema = question.patch.schema(contract.public_shape)
        wire = to_wire(schema, contract.title)
        instructions = instructions_for(Shape(schema), style) if instructs else ""
    elif shows_schema and not instructs:  # The shape is enforced, so an example could only be copied.
        wire = wire_schema(contract)
        instructions = instructions_for(contract.public_shape, style, wrapper=wrapper)
    else:
        wire, instructions = wire_schema(contract), Brief(reader).instructions(wrapper) if instructs else ""
    return Request(route, wire, instructions, question.turns, limit)
