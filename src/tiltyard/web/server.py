"""Listening on an address, which is known, and takes connections, before the server starts."""

import contextlib
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from tiltyard.errors import UsageError

_BACKLOG = 2048
_SHUTDOWN_SECONDS = 10


def listen(host: str, port: int) -> socket.socket:
    """Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None) or 0
        cause = os.strerror(code) if code > 0 else "no such address"
        fix = "Choose another --host or --port; `--port 0` picks a free one."
        raise UsageError("cannot_listen", f"Cannot listen on {host}, port {port}: {cause}.", fix) from None
    # Connections inherit this. Without it, a reply sent in two writes waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def new_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def serve_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    with listener, contextlib.suppress(KeyboardInterrupt):
        new_server(app).run([listener])
