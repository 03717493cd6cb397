"""A role as an HTTP endpoint: the same lines, in a request and its response.

Usage: python3 score.py [PORT]
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def score(line: bytes) -> str:
    record = json.loads(line)
    time.sleep(0.02)
    value = {"click": record["value"], "score": len(record["value"])}
    return json.dumps({"id": record["id"], "value": value})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        body = "\n".join(map(score, lines)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


port = int(sys.argv[1]) if len(sys.argv) > 1 else 8090
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
