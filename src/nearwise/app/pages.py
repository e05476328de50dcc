"""The routes of `nearwise app`: the page's own files, and the workspace as JSON.

Every address starts with the token, so the page's relative links carry it, and no cookie can leak
it to another server on this machine.
"""

import asyncio
import mimetypes
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from nearwise import __version__
from nearwise.app import results
from nearwise.app.commands import Order, Text
from nearwise.app.guards import Access, Guard, decoded, json_response, refusal
from nearwise.app.rows import typed_value
from nearwise.app.workspace import Job, Workspace
from nearwise.errors import InputError, collecting_notices
from nearwise.io import write_table
from nearwise.model import TableModel

MAX_UPLOAD_BYTES, MAX_JSON_BYTES = 2_000_000_000, 4_000_000
_MODELS_KEPT = 2  # in memory, for the profiler
_STATIC = Path(__file__).with_name("static")
# A report holds the user's text, so it runs apart from the page, and can reach nothing.
_REPORT_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'self'"
)


class Rows(Struct, forbid_unknown_fields=True):
    file: Text
    start: Annotated[int, Meta(ge=0, le=2**40)] = 0
    count: Annotated[int, Meta(ge=1, le=1000)] = 25


class Decisions(Struct, forbid_unknown_fields=True):
    model: Text
    review: Text
    lines: dict[int, tuple[Text, Text]]  # each an action and a new value


class Entry(Struct, forbid_unknown_fields=True):
    model: Text
    column: Text | None
    text: Text


class Move(Struct, forbid_unknown_fields=True):
    model: Text
    case: dict[str, bool | int | float | Text | None] = {}
    target: Text | None = None
    level: Annotated[float, Meta(gt=0, lt=1)] = 0.9


def application(workspace: Workspace, access: Access) -> ASGIApp:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    api = _Api(workspace)
    routes = [
        Route("/api/state", api.state),
        Route("/api/draft", api.keep_draft, methods=["POST"]),
        Route("/api/files", api.upload, methods=["POST"]),
        Route("/api/jobs", api.start, methods=["POST"]),
        Route("/api/jobs/{id:int}", api.job),
        Route("/api/jobs/{id:int}/cancel", api.cancel, methods=["POST"]),
        Route("/api/rows", _in_thread(Rows, api.rows), methods=["POST"]),
        Route("/api/decisions", _in_thread(Decisions, api.decide), methods=["POST"]),
        Route("/api/value", _in_thread(Entry, api.value), methods=["POST"]),
        Route("/api/profile", _in_thread(Move, api.profile), methods=["POST"]),
        Route("/files/{name}", api.download),
        Route("/view/{name}", api.view),
        Mount("/", StaticFiles(directory=_STATIC, html=True)),
    ]
    handlers = {HTTPException: _refuse, InputError: _refuse, ClientDisconnect: _refuse}
    app = Starlette(routes=[Mount(f"/{access.token}", routes=routes)], exception_handlers=handlers)
    return Guard(app, access, MAX_UPLOAD_BYTES, in_link=True)


class _Api:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._model = lru_cache(_MODELS_KEPT)(self._load)

    async def state(self, _: Request) -> Response:
        held = ("commands", "files", "originals", "jobs", "draft")
        about = {"version": __version__, "max_upload": MAX_UPLOAD_BYTES}
        return json_response(about | {name: getattr(self._workspace, name) for name in held})

    async def keep_draft(self, request: Request) -> Response:
        self._workspace.draft = await _asked(request, dict[str, Any])
        return json_response({})

    async def upload(self, request: Request) -> Response:
        workspace, original = self._workspace, request.query_params.get("name", "")
        name, kept = workspace.reserve(original), None
        try:
            with (workspace.folder / name).open("xb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
            kept = await run_in_threadpool(workspace.keep, name, original)
        except OSError as error:
            raise InputError(f"Cannot keep a copy of {name}: {error.strerror}.") from None
        finally:
            if kept is None:
                workspace.release(name)
        return json_response({"name": kept})

    async def start(self, request: Request) -> Response:
        return json_response(self._workspace.start(await _asked(request, Order)))

    async def job(self, request: Request) -> Response:
        return json_response(self._job(request))

    async def cancel(self, request: Request) -> Response:
        await run_in_threadpool(self._workspace.cancel, job := self._job(request))
        return json_response(job)

    async def download(self, request: Request) -> Response:
        path = self._workspace.path(request.path_params["name"])
        return FileResponse(path, filename=path.name, media_type="application/octet-stream")

    async def view(self, request: Request) -> Response:
        path = self._made(request.path_params["name"], ".html", ".png")
        return FileResponse(path, headers={"content-security-policy": _REPORT_POLICY})

    def rows(self, asked: Rows) -> Any:
        return results.table_page(self._made(asked.file, ".csv", ".xlsx"), asked.start, asked.count)

    def decide(self, asked: Decisions) -> Any:
        read = partial(typed_value, self._model(asked.model))
        lines = results.with_decisions(self._made(asked.review, ".xlsx"), asked.lines, read)
        name = self._workspace.reserve("decisions.xlsx")
        write_table(lines, self._workspace.folder / name)
        self._workspace.files[name] = "made"
        return {"name": name}

    def value(self, asked: Entry) -> Any:
        return {"value": typed_value(self._model(asked.model), asked.column, asked.text)}

    def profile(self, asked: Move) -> Any:
        model = self._model(asked.model)
        view = model.profile_view(asked.case, asked.target, asked.level, first=1)
        return view | results.profiler_controls(model, view["target"])

    def _load(self, name: str) -> TableModel:
        path = self._workspace.path(name)
        try:
            return TableModel.load(path)
        except InputError as error:  # The user knows the file only by its name.
            raise InputError(str(error).replace(str(path), name)) from None

    def _job(self, request: Request) -> Job:
        if (number := request.path_params["id"]) >= len(self._workspace.jobs):
            raise HTTPException(404, "There is no such job. Reload the page.")
        return self._workspace.jobs[number]

    def _made(self, name: str, *suffixes: str) -> Path:
        """Only what a command wrote is shown, since an upload may be anything."""
        if self._workspace.files.get(name) != "made" or not name.endswith(suffixes):
            raise HTTPException(404, f"There is no result {name!r} to show.")
        return self._workspace.path(name)


def _in_thread(kind: type, answer: Callable[[Any], Any]) -> Callable[[Request], Any]:
    turn = asyncio.Lock()  # one at a time bounds the memory

    def quietly(asked: Any) -> Response:
        try:
            with collecting_notices():  # the page marks what they would say
                return json_response(answer(asked))
        except InputError as error:
            return json_response({"error": str(error)}, 422)

    async def endpoint(request: Request) -> Response:
        asked = await _asked(request, kind)
        async with turn:
            return await run_in_threadpool(quietly, asked)

    return endpoint


async def _asked(request: Request, kind: Any) -> Any:
    return await decoded(request, Decoder(kind), MAX_JSON_BYTES, "Reload the page.")


async def _refuse(_: Request, error: Exception) -> Response:
    return refusal(error if isinstance(error, HTTPException) else HTTPException(422, str(error)))
