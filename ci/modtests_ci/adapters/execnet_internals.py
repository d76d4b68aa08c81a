"""execnet gateways to workers that we have started ourselves.

execnet can only start a new interpreter, or call a port that runs code for anyone. Here the
worker calls the controller, and nothing listens in a process that executes what it is sent.
"""

import os
import socket
from typing import Any

import execnet
from execnet import gateway_base

_MODEL = "main_thread_only"


def serve(name: str, connection: socket.socket) -> None:
    """In a worker: runs what the controller sends."""
    gateway_base.serve(_streams(connection), f"{name}-worker")


def greeting(channel: execnet.Channel) -> tuple[dict[str, Any], str]:
    """The `workerinput` and `basetemp` that xdist sends first, before it may be imported here."""
    workerinput, _, options, _ = channel.receive()
    os.environ["PYTEST_XDIST_TESTRUNUID"] = workerinput["testrunuid"]
    os.environ["PYTEST_XDIST_WORKER"] = workerinput["workerid"]
    os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(workerinput["workercount"])
    return workerinput, options.get("basetemp")


def gateway_to(name: str, connection: socket.socket) -> execnet.Gateway:
    """In the controller, for a worker that has called."""
    spec = execnet.XSpec(f"execmodel={_MODEL}//popen//id={name}")
    return execnet.Gateway(_streams(connection), spec)


def _streams(connection: socket.socket) -> gateway_base.IO:
    with connection:  # It stays open until both streams are closed.
        reader, writer = connection.makefile("rb"), connection.makefile("wb")
    model = gateway_base.get_execmodel(_MODEL)
    return gateway_base.Popen2IO(writer, reader, model)  # type: ignore[return-value]
