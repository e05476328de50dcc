"""The JSON service of `nearwise serve`."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from nearwise.app.guards import Access, Guard, decoded, json_response, refusal
from nearwise.app.messages import MAX_BYTES, Explain, Predict
from nearwise.app.openapi import description
from nearwise.app.rows import RowReader
from nearwise.errors import InputError, collecting_notices
from nearwise.io.options import ReadOptions
from nearwise.model import TableModel
from nearwise.wording import plain

_QUICK_ROWS = 4  # so few have workers of their own, and so never queue behind a long table
_QUICK_SECONDS = 0.005  # the longest that the event loop stands still for one of those
_WORKERS = 2  # each search uses every core already, and more at once would only take memory
_SEE_DESCRIPTION = "See /openapi.json for what may be sent."
Endpoint = Callable[[Request], Awaitable[Response]]


def service(
    model: TableModel,
    access: Access,
    show_rows: bool = False,
    options: ReadOptions | None = None,
) -> ASGIApp:
    """The application, guarded and warmed up. Only with `show_rows` does it explain."""
    answers = _Answers(model, RowReader(model, options or ReadOptions()))
    blank = dict.fromkeys(model.schema.needed)
    _with_notices(answers.predict, Predict([plain(blank | model.typical_case())]))
    quick, long = ThreadPoolExecutor(_WORKERS), ThreadPoolExecutor(_WORKERS)

    def posted(kind: type, answer: Callable[[Any], dict[str, Any]]) -> Endpoint:
        decoder: Any = msgspec.json.Decoder(kind)

        async def endpoint(request: Request) -> Response:
            asked = await decoded(request, decoder, MAX_BYTES, _SEE_DESCRIPTION)
            is_quick = kind is Predict and len(asked.rows) <= _QUICK_ROWS and not asked.checks
            workers = quick if is_quick else long
            future = workers.submit(copy_context().run, _with_notices, answer, asked)
            if is_quick:  # Waiting in place is cheaper than being woken through the loop.
                with suppress(TimeoutError):
                    return future.result(_QUICK_SECONDS)
            return await asyncio.wrap_future(future)

        return endpoint

    routes = [
        Route("/predict", posted(Predict, answers.predict), methods=["POST"]),
        Route("/health", _constant({"status": "ok"})),
        Route("/openapi.json", _constant(description(model, show_rows, bool(access.token)))),
    ]
    if show_rows:
        routes.append(Route("/explain", posted(Explain, answers.explain), methods=["POST"]))
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refuse})
    app.router.redirect_slashes = False
    return Guard(app, access, MAX_BYTES, public=["/health"])


class _Answers:
    def __init__(self, model: TableModel, reader: RowReader) -> None:
        self._model, self._reader, self._responses = model, reader, model.responses

    def predict(self, asked: Predict) -> dict[str, Any]:
        ranges = {"interval": asked.interval, "lower": asked.lower, "upper": asked.upper}
        predictor = self._model.batch_predictor(
            probabilities=asked.probabilities,
            checks=asked.checks,
            estimates_only=not asked.checks and all(each is None for each in ranges.values()),
            **ranges,
        )
        if not asked.rows:
            return {"predictions": []}
        by_target, columns = predictor.predict(self._reader.frame(asked.rows)), {}
        predictor.finish()
        for response in self._responses:
            suffix = f"_{response.name}" if len(by_target) > 1 else ""
            for name, column in by_target[response.name].items():
                values = column.tolist()
                if name == "prediction_set":
                    values = [[response.classes[c] for c in response.order if v[c]] for v in values]
                columns[name + suffix] = values
        lines = zip(*columns.values(), strict=True)
        return {"predictions": [dict(zip(columns, line, strict=True)) for line in lines]}

    def explain(self, asked: Explain) -> dict[str, Any]:
        frame = self._reader.frame(asked.rows)
        why = self._model.explain(frame, None, asked.target, asked.max_listed, first=1)
        sentences = [why.sentences(position) for position in range(len(why))]
        return plain({"sentences": sentences, "checks": why.checks, "neighbors": why.neighbors})


def _with_notices(answer: Callable[[Any], dict[str, Any]], asked: Any) -> Response:
    try:
        with collecting_notices() as heard:
            content = answer(asked)
    except InputError as error:
        return json_response({"error": str(error)}, 422)
    # Without the remedies, which are options of the commands.
    notices = {
        n.finding: {"kind": n.kind, "message": n.finding, "columns": n.columns} for n in heard
    }
    return json_response(content | {"notices": list(notices.values())} if notices else content)


def _constant(content: Any) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        return json_response(content)

    return endpoint


async def _refuse(_: Request, error: Any) -> Response:
    if error.status_code in (404, 405):
        error.detail += ". See /openapi.json for what this server answers."
    return refusal(error)
