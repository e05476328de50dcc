"""The service's OpenAPI description. It names the model's columns, and none of their values."""

from typing import Any

import msgspec

from nearwise import __version__
from nearwise.app.messages import MAX_BYTES, Explain, Predict
from nearwise.model import TableModel

Json = dict[str, Any]
_NUMBER: Json = {"type": ["number", "null"]}
_FLAG: Json = {"type": "boolean"}
_TEXT: Json = {"type": "string"}
_LABEL: Json = {"type": ["string", "number", "boolean"]}
_REFUSALS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "403": "The request came from another web site, or names another host.",
    "413": f"The body has more than {MAX_BYTES:,} bytes.",
    "415": "The body is not marked as JSON.",
    "422": "The request cannot be answered. The error gives the place and the remedy.",
}


def description(model: TableModel, show_rows: bool, has_token: bool) -> Json:
    _, schemas = msgspec.json.schema_components(
        [Predict, Explain] if show_rows else [Predict], ref_template="#/components/schemas/{name}"
    )
    for schema in schemas.values():
        schema["properties"]["rows"]["items"] = _named("Row")
    schemas |= {
        "Row": _row(model),
        "Prediction": _prediction(model),
        "Notice": _object(kind=_TEXT, message=_TEXT, columns=_list(_TEXT)),
        "Error": _object(error=_TEXT),
    }
    health = _responses(_object(status=_TEXT), ["403"])
    paths = {
        "/predict": _post("Predict", _object(predictions=_list(_named("Prediction")))),
        "/health": {"get": {"operationId": "health", "security": [], "responses": health}},
    }
    if show_rows:
        table = _list({"type": "object"})
        answer = _object(sentences=_list(_list(_TEXT)), checks=table, neighbors=table)
        paths["/explain"] = _post("Explain", answer)
    targets = ", ".join(response.name for response in model.responses)
    tokens = {"token": {"type": "http", "scheme": "bearer"}} if has_token else {}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"nearwise: predictions of {targets}", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": tokens},
        "security": [{name: []} for name in tokens],
    }


def _row(model: TableModel) -> Json:
    kinds = {field.name: field.kind for field in (*model.schema.fields, model.schema.by) if field}
    cells = {}
    for name in model.schema.needed:
        kind = kinds.get(name, "number")
        types = ["array"] if kind == "vector" else ["number", "boolean"]
        cells[name] = {"type": [*types, "string", "null"], "description": kind}
    about = "Text is read as the training file's was. null is blank. Other keys are ignored."
    return _object(**cells) | {"description": about}


def _prediction(model: TableModel) -> Json:
    columns: Json = {}
    required = []
    for response in model.responses:
        own = dict.fromkeys(("suspect_outcome", "far_from_data", "dominated"), _FLAG)
        if response.classes:
            own |= {f"probability_{label}": _NUMBER for label in response.field.levels}
            own = {"prediction": _LABEL, "prediction_set": _list(_LABEL), **own}
        else:
            rate = ["rate"] if "exposure" in model.schema.roles else []
            numbers = ["prediction", *rate, "lower", "upper", "probability_out_of_spec"]
            own = dict.fromkeys(numbers, _NUMBER) | own
        suffix = f"_{response.name}" if len(model.responses) > 1 else ""
        columns |= {name + suffix: kind for name, kind in own.items()}
        required.append(f"prediction{suffix}")
    return _object(**columns) | {"required": required}


def _post(request: str, answer: Json) -> Json:
    answer["properties"]["notices"] = _list(_named("Notice"))
    operation = {
        "operationId": request.lower(),
        "requestBody": {"required": True, "content": _content(_named(request))},
        "responses": _responses(answer, list(_REFUSALS)),
    }
    return {"post": operation}


def _responses(answer: Json, refusals: list[str]) -> Json:
    error = _content(_named("Error"))
    refused = {status: {"description": _REFUSALS[status], "content": error} for status in refusals}
    return {"200": {"description": "The answer.", "content": _content(answer)}, **refused}


def _content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
