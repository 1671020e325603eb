"""Makes the OpenAPI description from the table of routes."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter

from gpuwright.services.portal.web.routing import Access, Route

Schema = dict[str, Any]

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_COMPONENTS: dict[str, Schema] = {}


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def listing(key: str, item: Schema) -> Schema:
    return record(**{key: {"type": "array", "items": item}})


def model(kind: type) -> Schema:
    """Return a reference to the schema of a dataclass."""
    schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
    _COMPONENTS.update(schema.pop("$defs", {}), **{kind.__name__: schema})
    return {"$ref": f"#/components/schemas/{kind.__name__}"}


def keys_of(kind: type[BaseModel], keys: Collection[str], **more: Schema) -> Schema:
    """Return the schema of some of a model's keys."""
    properties = kind.model_json_schema()["properties"]
    return record(**more, **{key: schema for key, schema in properties.items() if key in keys})


def _content(schema: Schema | None) -> Schema:
    return {"content": {"application/json": {"schema": schema or {"type": "object"}}}}


def _operation(route: Route) -> Schema:
    in_path = [{"name": name, "in": "path", "required": True} for name in re.findall(r"{(\w+)}", route.path)]
    in_query = [{"name": name, "in": "query", "description": text} for name, text in route.query.items()]
    return {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "description": f"Access: {route.access.name.lower().replace('_', ' ')}.",
        "parameters": [one | {"schema": TEXT} for one in (*in_path, *in_query)],
        **({"requestBody": _content(route.body)} if route.body else {}),
        **({"security": []} if route.access == Access.PUBLIC else {}),
        "responses": {
            "200": {"description": "Done.", **_content(route.answer)},
            "default": {"description": "Refused or failed.", **_content(record(error=TEXT))},
        },
    }


def describe(routes: Sequence[Route]) -> Schema:
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "gpuwright", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": _COMPONENTS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
