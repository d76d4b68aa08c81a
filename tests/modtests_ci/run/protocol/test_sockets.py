"""The supervisor's links, on which it must never wait."""

import contextlib

import pytest

from modtests_ci.run.protocol import sockets
from modtests_ci.run.protocol.messages import Busy, Failing
from modtests_ci.run.protocol.sockets import Hub, Link, dial


@pytest.fixture
def hub(tmp_path):
    with contextlib.closing(Hub(tmp_path / "hub")) as hub:
        yield hub


def test_a_process_that_has_stopped_reading_is_cut_off(hub, monkeypatch):
    monkeypatch.setattr(sockets, "_SENDING_SECONDS", 0.01)
    with dial(hub.address, "gw0") as connection:
        assert list(hub.poll(60)) == [("gw0", "hello")]
        hub.send("gw0", Failing("x" * 50_000_000))
        assert Link(connection).receive() is None


def test_drain_are_whole_messages_even_if_a_child_keeps_the_link_open(hub):
    with dial(hub.address, "gw0") as connection:
        list(hub.poll(60))
        Link(connection).send(Busy("importing"))
        connection.sendall(b'["Executed",[["pass')
        assert hub.drain("gw0") == [Busy("importing")]


def test_a_caller_without_the_secret_is_not_heard(hub):
    with dial("wrong@" + hub.address.partition("@")[2], "gw0") as connection:
        assert list(hub.poll(60)) == []
        assert Link(connection).receive() is None
