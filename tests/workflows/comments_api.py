"""A stand-in for GitHub's API of comments, on loopback.

`comments_api.py FILE act ARGS` runs act against it, with the comments kept in FILE.
"""

import contextlib
import itertools
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

BOT, TOKEN = "github-actions[bot]", "stand-in"
ISSUES = "/repos/owner/repository/issues"


class Api(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = self.next_url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.methods = [], []
        self.faults = {}
        """By method: the status, headers and message of its next answers."""
        self.works_despite_faults = False

    def add(self, body, login=BOT):
        id = max((each["id"] for each in self.comments), default=0) + 1
        self.comments.append({"id": id, "body": body, "user": login and {"login": login}})

    def answer(self, method, url, body):
        self.methods.append(method)
        if not self.faults.get(method):
            return self._work(method, urlsplit(url), body)
        if self.works_despite_faults:
            self._work(method, urlsplit(url), body)
        status, headers, message = self.faults[method].pop(0)
        return status, headers, {"message": message}

    def _work(self, method, url, body):
        if len(body) > 65_536:
            return 422, {}, {"message": "Validation Failed"}
        if (method, url.path) == ("POST", f"{ISSUES}/1/comments"):
            self.add(body)
            return 201, {}, self.comments[-1]
        if (method, url.path) == ("GET", f"{ISSUES}/1/comments"):
            query = {"page": ["1"], "per_page": ["30"]} | parse_qs(url.query)
            page, size = int(query["page"][0]), min(100, int(query["per_page"][0]))
            link = f'<{self.next_url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
            headers = {"Link": link} if page * size < len(self.comments) else {}
            return 200, headers, [*itertools.islice(self.comments, (page - 1) * size, page * size)]
        for comment in self.comments:
            if url.path == f"{ISSUES}/comments/{comment['id']}":
                if method == "DELETE":
                    self.comments.remove(comment)
                    return 204, {}, None
                comment["body"] = body
                return 200, {}, comment
        return 404, {}, {"message": "Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, headers, answer = 401, {}, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            status, headers, answer = self.server.answer(
                self.command, self.path, sent.get("body", "")
            )
        if status:  # Else the connection is dropped.
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if answer is None else json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()


def _start_loopback():
    """It is down in the empty network namespace that act is given."""
    if sys.platform == "linux" and [name for _, name in socket.if_nameindex()] == ["lo"]:
        import fcntl

        set_flags, up = 0x8914, 1
        with socket.socket() as probe, contextlib.suppress(PermissionError):
            fcntl.ioctl(probe, set_flags, struct.pack("16sH22x", b"lo", up))


if __name__ == "__main__":
    _start_loopback()
    kept = Path(sys.argv[1])
    with serving() as api:
        api.comments = json.loads(kept.read_text())
        aim = [f"--env=GITHUB_API_URL={api.url}", f"--secret=GITHUB_TOKEN={TOKEN}"]
        status = subprocess.call([*sys.argv[2:], *aim])
    kept.write_text(json.dumps(api.comments))
    sys.exit(status)
