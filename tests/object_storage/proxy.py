"""A loopback proxy before an object store. It counts what passes, and adds delay and faults."""

import http.client
import random
import socket
import ssl
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

FAULTS = ("reset", "503", "cut")


class Server(ThreadingHTTPServer):
    """Serves on loopback inside a `with` block, over TLS if given a context."""

    request_queue_size = 1024

    def __init__(self, handler: type[BaseHTTPRequestHandler], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Clients go away in the middle of requests.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def start(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {**headers, "content-length": str(length)}.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.start(status, len(body), headers or {})
        self.wfile.write(body)


class Proxy(Server):
    """Delays each request, and fails a share of them: "reset", "cut", "stall" or with a status."""

    def __init__(
        self, port: int, delay: float = 0, share: float = 0, faults: Sequence[str] = FAULTS, seed: int = 1
    ) -> None:
        super().__init__(Relay)
        self.port, self.delay, self.share, self.faults = port, delay, share, faults
        self.random = random.Random(seed)
        self.lock = threading.Lock()
        self.paths: list[str] = []
        self.failed: Counter[str] = Counter()
        # Bytes of bodies, listings and errors included.
        self.sent = 0

    def draw(self, path: str) -> str | None:
        with self.lock:
            self.paths.append(path)
            if self.random.random() >= self.share:
                return None
            fault = self.faults[self.failed.total() % len(self.faults)]
            self.failed[fault] += 1
            return fault


class Relay(Handler):
    server: Proxy

    def handle(self) -> None:
        self.buffer = memoryview(bytearray(256 << 10))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as self.store:
            super().handle()

    def do_GET(self) -> None:
        fault = self.server.draw(self.path)
        time.sleep(self.server.delay)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
            self.close_connection = True
        elif fault == "stall":
            self.rfile.read(1)
            self.close_connection = True
        elif fault and fault.isdigit():
            # Stores echo the request, secrets and all.
            self.reply(int(fault), f"<Error><Code>Injected</Code>{self.path}{self.headers}</Error>".encode())
        else:
            self.relay(is_cut=fault == "cut")

    def relay(self, is_cut: bool) -> None:
        # The host header passes unchanged, since it is signed.
        self.store.request("GET", self.path, headers=dict(self.headers))
        response = self.store.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        whole = memoryview(response.read()) if headers.pop("transfer-encoding", None) else None
        length = int(headers["content-length"]) if whole is None else len(whole)
        self.start(response.status, length, headers)
        left = length // 2 if is_cut else length
        while left:
            chunk = whole[:left] if whole else self.buffer[: response.readinto(self.buffer[:left])]
            if not chunk:
                raise ConnectionError("the store cut a body")
            with self.server.lock:
                self.server.sent += len(chunk)
            self.wfile.write(chunk)
            left -= len(chunk)
        response.close()
        self.close_connection = is_cut
