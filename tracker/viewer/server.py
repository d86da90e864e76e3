"""A web server with two routes, both read-only: the page, and the state that it polls."""

import contextlib
import ipaddress
import logging
import socket
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

from mlda_engine.errors import InputError
from tracker.drawing import ALL_LAYERS
from tracker.viewer.snapshot_cache import SnapshotCache

log = logging.getLogger(__name__)

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


class Server(ThreadingHTTPServer):
    def __init__(self, cache: SnapshotCache, host: str, port: int) -> None:
        self.cache, self.page = cache, _build_page()
        self.host_names = {
            "localhost",
            host.lower(),
            socket.gethostname().lower(),
            f"{socket.gethostname().lower()}.local",
        }
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), Handler)
        except OSError as error:
            raise InputError(f"cannot serve on {host} port {port}: {error.strerror}; see --host and --port") from None

    @property
    def url(self) -> str:
        host = str(self.server_address[0])
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        return f"http://[{host}]:{self.server_port}/" if ":" in host else f"http://{host}:{self.server_port}/"


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10  # a phone that leaves the network's range never closes its connection

    def do_GET(self) -> None:
        start_s, address = time.monotonic(), urlsplit(self.path)
        if not self._is_host_allowed():
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page by the machine's address or its own name")
        elif address.path == "/":
            self._send_body(self.server.page, "text/html; charset=utf-8")
        elif address.path == "/state":
            query = parse_qs(address.query)
            reduction = query.get("reduction", [""])[0][:2]
            layers = frozenset(query.get("layer", ())) & set(ALL_LAYERS)
            state = self.server.cache.get_state(layers, int(reduction) if reduction.isdecimal() else 0)
            self._send_body(msgspec.json.encode(state | {"held_s": time.monotonic() - start_s}), "application/json")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _is_host_allowed(self) -> bool:
        """Prevents DNS rebinding, by which another site could read the video through the browser."""
        try:
            name = urlsplit(f"//{self.headers['Host']}").hostname or ""
            return name in self.server.host_names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _send_body(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the page was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


def _build_page() -> bytes:
    html, style, script = (
        files(__package__).joinpath(f"page.{suffix}").read_bytes() for suffix in ("html", "css", "js")
    )
    return html.replace(b"/* page.css */", style).replace(b"/* page.js */", script)
