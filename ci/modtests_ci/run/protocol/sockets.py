"""Messages between the processes of a shard, as lines of JSON on local sockets."""

import contextlib
import hmac
import secrets
import selectors
import socket
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from modtests_ci.run.protocol.messages import Message

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Message)
_LONGEST_SOCKET_PATH = 100
_LOOPBACK = "127.0.0.1"
_GREETING_SECONDS = 10
_SENDING_SECONDS = 3


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._send, self._receive = connection.sendall, connection.recv  # A test may mock them.
        self._partial = bytearray()
        self._waiting: deque[Message] = deque()

    def send(self, message: Message) -> None:
        """That the other side is gone shows when reading, or as its exit."""
        with contextlib.suppress(ConnectionError):
            self._send(_ENCODER.encode(message) + b"\n")

    def receive(self) -> Message | None:
        """Waits for one message. `None` once the other side is gone."""
        while not self._waiting:
            arrived = self.read()
            if arrived is None:
                return None
            self._waiting.extend(arrived)
        return self._waiting.popleft()

    def read(self) -> list[Message] | None:
        """Reads once, and returns the messages that are now whole. `None` as for `receive`."""
        try:
            data = self._receive(1 << 16)
        except ConnectionError:
            return None
        if not data:
            return None
        lines, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._partial += data
            return []
        whole, self._partial = self._partial + lines, bytearray(rest)
        messages: list[Message] = _DECODER.decode_lines(whole)
        return messages


class Listener:
    """Admits only those who were given its address, which holds a secret."""

    def __init__(self, path: Path) -> None:
        self._secret = secrets.token_hex(16)
        if sys.platform != "win32" and len(bytes(path)) <= _LONGEST_SOCKET_PATH:
            self.socket = socket.create_server(str(path), family=socket.AF_UNIX)
            self.address = f"{self._secret}@{path}"
        else:
            self.socket = socket.create_server((_LOOPBACK, 0))
            self.address = f"{self._secret}@{self.socket.getsockname()[1]}"
        self.socket.settimeout(None)

    def accept(self) -> tuple[str, socket.socket] | None:
        """The next caller and its name, or `None` for a stranger."""
        connection, _ = self.socket.accept()
        connection.settimeout(_GREETING_SECONDS)
        # Unbuffered, so that nothing after the greeting is taken.
        with contextlib.suppress(OSError), connection.makefile("rb", buffering=0) as stream:
            secret, _, name = stream.readline(200).rstrip().partition(b" ")
            if hmac.compare_digest(secret, self._secret.encode()):
                return name.decode(), _prepared(connection)
        connection.close()
        return None


def dial(address: str, name: str) -> socket.socket:
    secret, _, place = address.partition("@")
    if sys.platform == "win32" or place.isdecimal():
        connection = socket.create_connection((_LOOPBACK, int(place)))
    else:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(place)
    _prepared(connection).sendall(f"{secret} {name}\n".encode())
    return connection


def _prepared(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    if connection.family == socket.AF_INET:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Hub:
    """The supervisor's end of every link."""

    def __init__(self, path: Path) -> None:
        self._listener = Listener(path)
        self.address = self._listener.address
        self._links: dict[str, Link] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener.socket, selectors.EVENT_READ)

    def poll(self, seconds: float) -> Iterator[tuple[str, Message | Literal["hello"]]]:
        for key, _ in self._selector.select(seconds):
            if key.data is None:
                if caller := self._listener.accept():
                    name, connection = caller
                    connection.settimeout(_SENDING_SECONDS)
                    self._links[name] = Link(connection)
                    self._selector.register(connection, selectors.EVENT_READ, name)
                    yield name, "hello"
            elif key.data in self._links:
                yield from ((key.data, message) for message in self._read(key.data))

    def send(self, name: str, message: Message) -> None:
        """A process that has stopped reading is cut off, or it would hold up every deadline."""
        if name in self._links:
            try:
                self._links[name].send(message)
            except TimeoutError:
                self._drop(name)

    def drain(self, name: str) -> list[Message]:
        """What a process sent before it died. Its children may hold the link open: no waiting."""
        messages: list[Message] = []
        if name in self._links:
            self._links[name].socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while name in self._links:
                    messages += self._read(name)
            self._drop(name)
        return messages

    def close(self) -> None:
        for name in list(self._links):
            self._drop(name)
        self._selector.close()
        self._listener.socket.close()

    def _read(self, name: str) -> list[Message]:
        messages = self._links[name].read()
        if messages is None:
            self._drop(name)
        return messages or []

    def _drop(self, name: str) -> None:
        if link := self._links.pop(name, None):
            self._selector.unregister(link.socket)
            link.socket.close()
