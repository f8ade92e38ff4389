"""An HTTP proxy before a store or a catalog, which stops a process at an exact request."""

import re
import threading
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from harness.waiting import PATIENCE_SECONDS, wait_for

# Longer than any wait of a test's, so that the test fails before a hold ends by itself.
HOLD_SECONDS = 5 * PATIENCE_SECONDS


@dataclass
class Hold:
    """Keeps requests waiting until the test says how they end."""

    pattern: str
    # The server gets the request, and it is the answer that waits.
    answered: bool
    # Holds every matching request until the hold ends, and not only the first.
    every: bool
    # How many matching requests are still to pass before one is held.
    spares: int = 0
    caught: int = 0
    # The server's statuses for the held requests that reached it.
    statuses: list[int] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)
    passes: bool = False
    # The answer to a request that does not pass. None closes the connection.
    refusal: int | None = None

    def catches(self, request: str) -> bool:
        is_open = not self.ended.is_set() if self.every else self.caught == 0
        if not is_open or re.search(self.pattern, request) is None:
            return False
        self.spares -= 1
        return self.spares < 0

    def wait(self) -> None:
        wait_for(
            f"a request like {self.pattern}",
            lambda: self.statuses if self.answered else self.caught,
        )

    def release(self) -> None:
        self.passes = True
        self.ended.set()

    def deliver(self) -> int:
        """Releases a request, whether or not its sender still lives, and returns its status."""
        self.release()
        return wait_for(f"the answer to {self.pattern}", lambda: self.statuses)[0]

    def drop(self, status: int | None = None) -> None:
        self.refusal = status
        self.ended.set()


class Proxy:
    """Forwards HTTP requests.

    Each is recorded and matched as text, such as `GET /bucket/key?query`.
    """

    def __init__(self, server: str) -> None:
        self.server = urlsplit(server).netloc
        self.requests: list[str] = []
        # While this is set, the proxy answers every request with 503.
        self.is_down = False
        # The proxy answers each request that matches this pattern with 403.
        self.forbidden: str | None = None
        self._holds: list[Hold] = []
        self._lock = threading.Lock()
        self._listener = Listener(("127.0.0.1", 0), handler_for(self))
        self._thread = threading.Thread(target=self._listener.serve_forever, args=[0.02])
        self.endpoint = f"http://127.0.0.1:{self._listener.server_port}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for hold in self._holds:
            hold.ended.set()
        self._listener.shutdown()
        self._thread.join()
        self._listener.server_close()

    def hold(
        self, pattern: str, answered: bool = False, every: bool = False, spares: int = 0
    ) -> Hold:
        self._holds.append(hold := Hold(pattern, answered, every, spares))
        return hold

    def seen(self, pattern: str) -> list[str]:
        return [request for request in self.requests if re.search(pattern, request)]

    def admit(self, request: str) -> Hold | None:
        with self._lock:
            self.requests.append(request)
            hold = next((hold for hold in self._holds if hold.catches(request)), None)
            if hold:
                hold.caught += 1
            return hold


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


@dataclass
class Answer:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def handler_for(proxy: Proxy) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        timeout = HOLD_SECONDS

        def handle(self) -> None:
            try:
                super().handle()
            except ConnectionError:
                # A test may kill the client in the middle of a request.
                return

        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if proxy.is_down:
                self.reply(Answer(503, [], b""))
                return
            request = f"{self.command} {unquote(self.path)}"
            if proxy.forbidden and re.search(proxy.forbidden, request):
                self.reply(Answer(403, [], b""))
                return
            hold = proxy.admit(request)
            answer = self.forward(body, hold) if hold is None or hold.answered else None
            if hold is None or (hold.ended.wait(HOLD_SECONDS) and hold.passes):
                self.reply(answer or self.forward(body, hold))
            elif hold.refusal:
                self.reply(Answer(hold.refusal, [], b""))
            else:
                self.close_connection = True

        def forward(self, body: bytes, hold: Hold | None) -> Answer:
            # The Host header goes on as it came, because S3's signature covers it.
            with closing(HTTPConnection(proxy.server, timeout=PATIENCE_SECONDS)) as connection:
                connection.request(self.command, self.path, body or None, dict(self.headers))
                response = connection.getresponse()
                answer = Answer(response.status, response.getheaders(), response.read())
            if hold:
                hold.statuses.append(answer.status)
            return answer

        def reply(self, answer: Answer) -> None:
            self.send_response_only(answer.status)
            headers = {name.lower(): value for name, value in answer.headers}
            headers.setdefault("content-length", str(len(answer.body)))
            for name in headers.keys() - {"connection", "transfer-encoding"}:
                self.send_header(name, headers[name])
            self.end_headers()
            self.wfile.write(answer.body)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler


def call(server: str, method: str, target: str, body: bytes | None = None) -> Answer:
    """Sends one request from the test itself. A body is declared to be JSON."""
    address = server.removeprefix("http://")
    with closing(HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        connection.request(method, target, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return Answer(response.status, response.getheaders(), response.read())
