"""A Python type's JSON Schema, in two forms: one for models to see, and one with our own marks."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic.json_schema import GenerateJsonSchema

from shield_core._schema.marks import DECIMAL_MARK, MARK, Grounded
from shield_core._schema.shape import ALIASES, Node, listed


class Describing(GenerateJsonSchema):
    def typed_dict_schema(self, schema: Any) -> Any:
        """LangChain's docs describe a TypedDict's field as `Annotated[str, ..., "its description"]`."""
        node = super().typed_dict_schema(schema)
        with suppress(NameError, KeyError):  # A local forward reference, or a field under an alias.
            for name, hint in get_type_hints(schema["cls"], include_extras=True).items():
                match getattr(hint, "__metadata__", None):
                    case (_, str(description)):
                        node["properties"][name].setdefault("description", description)
        return node


class Marking(Describing):
    adds_marks = True

    def generate_inner(self, schema: Any) -> Any:
        """An annotation such as `WithJsonSchema` replaces the node, and the mark must outlive that."""
        node = super().generate_inner(schema)
        hooks = schema.get("metadata", {}).get("pydantic_js_annotation_functions", ())
        is_grounded = any(isinstance(getattr(hook, "__self__", None), Grounded) for hook in hooks)
        return {**node, MARK: True} if is_grounded else node

    def decimal_schema(self, schema: Any) -> Any:
        return {**super().decimal_schema(schema), DECIMAL_MARK: True}

    def model_fields_schema(self, schema: Any) -> Any:
        return _with_aliases(super().model_fields_schema(schema), schema["fields"].items())

    def typed_dict_schema(self, schema: Any) -> Any:
        return _with_aliases(super().typed_dict_schema(schema), schema["fields"].items())

    def dataclass_args_schema(self, schema: Any) -> Any:
        fields = [(field["name"], field) for field in schema["fields"]]
        return _with_aliases(super().dataclass_args_schema(schema), fields)


def _with_aliases(node: Node, fields: Iterable[tuple[str, Any]]) -> Node:
    """Record every other path at which a field may arrive, so that its checks follow it there."""
    shown = node.get("properties", {})
    for name, field in fields:
        aliases = listed(field.get("validation_alias"))
        paths = [*aliases, [name]] if aliases and isinstance(aliases[0], list) else [aliases, [name]]
        own = next((shown[path[0]] for path in paths if len(path) == 1 and path[0] in shown), None)
        for *way, last in filter(None, paths):
            if own is not None and (way or last not in shown):
                holder = node
                for step in way:
                    holder = holder.setdefault(ALIASES, {}).setdefault(str(step), {})
                holder.setdefault(ALIASES, {})[str(last)] = own
    return node
