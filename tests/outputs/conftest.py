import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from flowwarden.state.database import State


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


@pytest.fixture
def receiver():
    """A webhook on loopback. `answer` turns a request's body into a status and headers; `bodies` are those it took."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests += 1
            status, headers = server.answer(body)
            if status == 200:
                server.bodies.append(body)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests, server.bodies = lambda body: (200, {}), 0, []
        server.url = f"http://127.0.0.1:{server.server_port}/s3cret"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
