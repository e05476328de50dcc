"""``nearwise serve``."""

from typing import Annotated

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import Flag, MachineOptions, ReadingOptions, SavedModel
from nearwise.io.options import ReadOptions


def serve(
    model: SavedModel,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    token: Annotated[str | None, Parameter(env_var="NEARWISE_TOKEN")] = None,
    show_rows: Flag = False,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Answer other programs' requests for predictions, as JSON over HTTP.

    Parameters
    ----------
    port
        Default: 8000. With 0, any free port.
    host
        The address to listen on. Default: 127.0.0.1, which only this machine can reach. Any
        other needs a token.
    token
        A secret that requests must send, as "Authorization: Bearer TOKEN".
    show_rows
        Also answer POST /explain, which shows training rows to whoever asks.
    """
    from nearwise.app.guards import Access, listen, run
    from nearwise.app.service import service
    from nearwise.cli.queries import open_here

    access = Access(host, token)
    application = service(open_here(model, machine), access, show_rows, reading)
    with listen(access, port) as listener:
        url = access.url(listener)
        console.tell(f"Serving {model.name} at {url}, as {url}/openapi.json describes.")
        run(application, listener)
