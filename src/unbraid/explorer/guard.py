"""Keeps other sites' pages, open in the same browser, away from the user's images and model."""

import re
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

MAX_UPLOAD_BYTES = 24 * 2**20
_MAX_REQUEST_BYTES = MAX_UPLOAD_BYTES * 4 // 3 + 2**16  # Base64 adds a third.
# Any port, so that a forwarded one works. A name that merely resolves to loopback does not.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # An <img> sends no Origin to check.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # Tomorrow's row 0 may be another image.
}


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    """Judge a request by its headers, before any of its body is read."""
    headers = request.headers
    host = headers.get("host", "")
    if not _LOCAL_HOST.fullmatch(host):
        response = refusal(403, "The explorer answers only at 127.0.0.1 or localhost.")
    elif headers.get("origin", f"http://{host}") != f"http://{host}":
        response = refusal(403, "The explorer does not answer other sites' pages.")
    elif "transfer-encoding" in headers:
        response = refusal(411, "Send the body whole, with a Content-Length.")
    elif int(headers.get("content-length", 0)) > _MAX_REQUEST_BYTES:
        response = refusal(413, f"Uploads are limited to {MAX_UPLOAD_BYTES >> 20} MiB a request.")
    elif request.query_params.get("run", run := request.app.state.run) != run:
        response = refusal(409, "The explorer was restarted, and its images may differ. Reload.")
    else:
        response = await proceed(request)
    response.headers.update(_HEADERS)
    return response
