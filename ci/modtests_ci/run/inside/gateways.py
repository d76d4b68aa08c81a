"""execnet gateways to workers that a launcher has started.

execnet can only start a new interpreter, or call a port that runs code for anyone. Here the
worker calls the controller, and nothing listens in a process that executes what it is sent.
"""

import socket

import execnet
from execnet import gateway_base

from modtests_ci.run.wire import dial

_MODEL = "main_thread_only"


def serve(address: str, name: str) -> None:
    """In a worker: runs what the controller sends."""
    gateway_base.serve(_streams(dial(address, name)), f"{name}-worker")


def gateway_to(name: str, connection: socket.socket) -> execnet.Gateway:
    """In the controller, for a worker that has called."""
    spec = execnet.XSpec(f"execmodel={_MODEL}//popen//id={name}")
    return execnet.Gateway(_streams(connection), spec)


def _streams(connection: socket.socket) -> gateway_base.IO:
    with connection:  # It stays open until both streams are closed.
        reader, writer = connection.makefile("rb"), connection.makefile("wb")
    model = gateway_base.get_execmodel(_MODEL)
    return gateway_base.Popen2IO(writer, reader, model)  # type: ignore[return-value]
