"""Listening on this computer alone."""

import os
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from unbraid.errors import InputError

_LOOPBACK = "127.0.0.1"


def serve(app: FastAPI, port: int, announce: Callable[[str], None]) -> None:
    """Answer until interrupted. Port 0 takes a free one; ``announce`` is given the address."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {reason}. Try another, or 0.") from error
    with listener:
        announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
