"""A service on loopback that takes Apprise's JSON alerts."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-t0ken"


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/{SECRET}"
        self.lines = []  # of the alerts that it has accepted
        self.status = 200
        self.requests = 0
        self.answers = threading.Event()  # clear it to hold the replies back
        self.answers.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # a killed client resets its connection

    def __exit__(self, *_):
        self.answers.set()
        self.shutdown()
        self.server_close()

    def fills(self):
        """The strategy, side and order id of each fill that it was told of."""
        found = (re.match(r"(\w+) (bought|sold) .*\(order (\d+),", line) for line in self.lines)
        return [(one[1], "buy" if one[2] == "bought" else "sell", int(one[3])) for one in found if one]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, alert = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = server.status
        server.lines += alert["message"].splitlines() if status == 200 else []
        server.requests += 1
        server.answers.wait()
        self.send_response_only(status)
        self.end_headers()
