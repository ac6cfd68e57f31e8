import os
import secrets
import time
from pathlib import Path
from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.errors import import_extra


def serve(
    state: shared.StateFolder,
    port: Annotated[int, option(help="With 0, any free one.", metavar="N", min=0, max=65535)] = 8765,
    host: Annotated[str, option(help="The address to listen on.", metavar="ADDRESS")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, option(help="A host name that the console is reached by.", metavar="NAME")
    ] = None,
    model: Annotated[Path | None, option(help="The model for POST /v1/score.", metavar="FILE")] = None,
    enforce: shared.Enforce = None,
    config: shared.ConfigFile = None,
) -> None:
    """Serve the console and the HTTP API. FLOWWARDEN_TOKEN sets the token."""
    for module in ("fastapi", "uvicorn", "jinja2"):
        import_extra(module, "console", "serve")
    from flowwarden.console import app
    from flowwarden.console.desk import Desk
    from flowwarden.run.models import open_classifier
    from flowwarden.state.database import State
    from flowwarden.state.suppressions import set_configured

    desk = Desk(state, shared.configure(config), enforce, open_classifier(model) if model else None)
    with State(state, create=model is not None) as database:
        if config:
            set_configured(database, desk.config.suppress, time.time())
    token = (stated := os.environ.get("FLOWWARDEN_TOKEN", "").strip()) or secrets.token_urlsafe(24)

    def announce(url: str) -> None:
        # A token that outlasts this run stays out of the logs.
        print(f"{url}?token={'$FLOWWARDEN_TOKEN' if stated else token}", flush=True)
        shared.tell("The console is at that link. Press Ctrl+C to stop.")

    app.serve(app.make_app(desk, token, [host, *(allow_host or [])]), host, port, announce)
