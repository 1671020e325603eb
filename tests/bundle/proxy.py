"""An HTTP proxy on loopback that wants a login, and sends every request to one server.

Lab hosts run it as `proxy.py PORT HOST:PORT`, in front of a repository that wants a login too.
"""

import base64
import http.client
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream, port=0, site_login=None, by_port=None):
        """Listen on loopback. ``by_port`` names other servers, for requests to those ports."""
        super().__init__(("127.0.0.1", port), Handler)
        self.upstream, self.site_login, self.seen = upstream, site_login, []
        self.by_port = by_port or {}
        self.url = f"http://pat:s3%40cret@127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        status, kind, content = self.answer()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_CONNECT = do_GET

    def answer(self):
        if self.headers["Proxy-Authorization"] != basic("pat:s3@cret"):
            return 407, "text/plain", b""
        self.server.seen.append(self.path)
        if self.command == "CONNECT":
            return 502, "text/plain", b""
        if self.server.site_login and self.headers["Authorization"] != basic(self.server.site_login):
            return 401, "text/plain", b""
        connection = http.client.HTTPConnection(
            self.server.by_port.get(urlsplit(self.path).port, self.server.upstream)
        )
        try:
            connection.request("GET", urlsplit(self.path).path)
            reply = connection.getresponse()
            return reply.status, reply.getheader("Content-Type", "text/plain"), reply.read()
        finally:
            connection.close()


if __name__ == "__main__":
    Proxy(sys.argv[2], int(sys.argv[1]), "ada:hunter2").serve_forever()
