"""An HTTP server on loopback that can misbehave as real ones do."""

import hashlib
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Range")))
        fault = server.faults.pop(0) if server.faults else None
        if self.path.startswith("/moved/"):
            return self.answer(302, Location=self.path.removeprefix("/moved"))
        if isinstance(fault, int) or self.path not in server.files:
            return self.answer(fault or 404)
        body = server.files[self.path]
        etag = f'"{hashlib.sha256(body).hexdigest()[:8]}"'
        headers = {"ETag": etag} if server.sends_etag else {}
        headers |= server.headers
        if self.headers.get("If-None-Match") == etag:
            return self.answer(304)
        if not self.headers.get("Range") or self.headers.get("If-Range") != etag or fault == "ignore range":
            return self.answer(200, body, fault == "cut", **headers)
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) + (fault == "wrong range")
        headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return self.answer(206, body[start:], fault == "cut", **headers)

    def answer(self, status, body=b"", cut=False, **headers):
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = body[: len(body) // 2] if cut else body
        with suppress(ConnectionError):
            for tenth in range(10):
                self.wfile.write(body[len(body) * tenth // 10 : len(body) * (tenth + 1) // 10])
                time.sleep(self.server.seconds_per_file / 10)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(certificate=None):
    """Fill `files` by path. Each of `faults` spoils one request: a status, "cut", "ignore range" or "wrong range"."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.sends_etag = {}, [], [], True
        server.statuses, server.seconds_per_file, server.headers = [], 0, {}
        server.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
