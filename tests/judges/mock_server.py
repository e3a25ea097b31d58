"""A web server on the loopback address that records its requests, and fails on cue."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Any
    port: int
    """The client's port, which identifies the connection."""

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def range(self):
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return found and (int(found[1]), int(found[2]) + 1)


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, Any] = field(default_factory=dict)
    body: bytes = b""
    cut: int | None = None
    """If set, only this many bytes of the body are sent. The connection then closes, or hangs if `stalls` is set."""
    stalls: bool = False
    chunked: bool = False
    rest: Callable[[], bytes] | None = None
    """With `cut`, this function returns the bytes to send in place of the rest of the body."""


def file_reply(path: Path, wanted: tuple[int, int] | None) -> Reply:
    if not path.is_file():
        return Reply(404)
    status = path.stat()
    headers = {"ETag": f'"{status.st_mtime_ns:x}-{status.st_size:x}"'}
    if not wanted:
        return Reply(200, headers, path.read_bytes())
    start, end = wanted[0], min(wanted[1], status.st_size)
    if start >= end:
        return Reply(416, {"Content-Range": f"bytes */{status.st_size}"})
    with path.open("rb") as file:
        file.seek(start)
        return Reply(
            206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{status.st_size}"}, file.read(end - start)
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        request = Request(self.command, self.path, self.headers, self.client_address[1])
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply.status:
            self._send(reply)
        if reply.stalls:
            self.server.closing.wait()
        if (reply.cut is not None and not reply.rest) or not reply.status:
            self.close_connection = True
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    do_HEAD = do_PUT = do_CONNECT = do_GET

    def _send(self, reply):
        self.send_response(reply.status)
        framing = {"Transfer-Encoding": "chunked"} if reply.chunked else {"Content-Length": len(reply.body)}
        for name, value in (framing | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        body = reply.body
        if reply.chunked:
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        self.server.bytes_sent += len(body[: reply.cut])
        self.wfile.write(body[: reply.cut])
        if reply.rest:
            self.wfile.write(reply.rest())

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """Serves the files in `root`. Replace `answer` to script other replies. A Reply of status 0 sends nothing."""

    request_queue_size = 128

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root.absolute(), f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.bytes_sent = 0
        self.answer: Callable[[Request], Reply] = self.usual
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def usual(self, request: Request) -> Reply:
        return file_reply(self.root / request.path.lstrip("/"), request.range)

    def reset(self) -> None:
        self.requests, self.bytes_sent = [], 0

    def server_close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.socket.close()
