"""Wheel indexes on the loopback interface."""

import contextlib
import functools
import http.server
import itertools
import socket
import threading


@contextlib.contextmanager
def serving(folder=None, status=None, stalls=0):
    """Serves `folder`, or answers everything with `status`. The first `stalls` requests hang."""
    requests, over = itertools.count(), threading.Event()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if next(requests) < stalls:
                over.wait()
                return
            self.send_error(status) if status else super().do_GET()

        def log_message(self, *args):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            over.set()
            server.shutdown()


@contextlib.contextmanager
def dead(*, listening):
    """A port that refuses connections, or takes them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        yield f"http://127.0.0.1:{port.getsockname()[1]}"
