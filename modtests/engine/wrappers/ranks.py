"""Two processes that serve as ranks. They are started once, and kept until something goes wrong.

They are new interpreters. A fork would spare the import of torch, but after one backward on a
machine with an accelerator, autograd refuses to run in it.
"""

import atexit
import contextlib
import inspect
import io
import marshal
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import psutil
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from modtests.engine import lines
from modtests.engine.wrappers.rank import IS_RANK, Parcel, Raised, main
from modtests_ci.processes import describe_exit, end_tree

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {main.__module__} import main; main()"

_GRACE = 3.0
"""The seconds that one rank gets to answer once the other has failed."""


@dataclass(eq=False)
class RankRaised(Exception):
    raised: Raised


class RankLost(Exception):
    """A rank died, or did not answer in time."""


class Pair:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self._folder = tempfile.TemporaryDirectory(prefix="modtests-", ignore_cleanup_errors=True)
        self._logs = [Path(self._folder.name, f"rank{rank}.log") for rank in range(2)]
        self._processes = [_start(log) for log in self._logs]
        self._stores = 0

    @property
    def is_alive(self) -> bool:
        return self.owner == os.getpid() and all(each.poll() is None for each in self._processes)

    def new_store(self) -> str:
        """The file through which the ranks of one process group find each other."""
        self._stores += 1
        return str(Path(self._folder.name, f"store{self._stores}"))

    def ask(self, requests: Sequence[tuple[Any, ...]], seconds: float) -> list[Any]:
        """Each rank's answer to its request. The pair ends unless both have given one."""
        answers: dict[int, Any] = {}
        try:
            self._collect(requests, seconds, answers)
            if lost := [rank for rank, each in answers.items() if isinstance(each, EOFError)]:
                raise RankLost(f"rank {lost[0]} {self._last_words(lost[0])}")
            if raised := [each for each in answers.values() if isinstance(each, Raised)]:
                raise RankRaised(raised[0])
            if silent := [f"rank {rank}" for rank in range(2) if rank not in answers]:
                raise RankLost(f"{' and '.join(silent)} gave no answer in {seconds:.0f} s")
        except BaseException:
            if len(answers) < 2 or not self.is_alive:
                self.end()
            raise
        return [answers[0], answers[1]]

    def end(self) -> None:
        for process in self._processes if self.owner == os.getpid() else ():
            if process.poll() is None:
                end_tree(process.pid)
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    stream.close()
        if self.owner == os.getpid():
            self._folder.cleanup()

    def _collect(self, requests: Sequence[Any], seconds: float, answers: dict[int, Any]) -> None:
        arrived: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

        def exchange(rank: int) -> None:
            process = self._processes[rank]
            assert process.stdin and process.stdout
            try:
                pickle.dump(requests[rank], process.stdin)
                process.stdin.flush()
                arrived.put((rank, pickle.load(process.stdout)))
            except Exception:
                arrived.put((rank, EOFError()))

        for rank in range(2):
            threading.Thread(target=exchange, args=(rank,), daemon=True).start()
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while len(answers) < 2:
                rank, answer = arrived.get(timeout=max(deadline - time.monotonic(), 0))
                answers[rank] = answer
                if isinstance(answer, Raised | EOFError):
                    deadline = time.monotonic() + _GRACE

    def _last_words(self, rank: int) -> str:
        try:
            status = describe_exit(self._processes[rank].wait(_GRACE))
        except subprocess.TimeoutExpired:
            self.end()
            return "stopped answering"
        printed = self._logs[rank].read_text(errors="replace").strip().rpartition("\n")[2].strip()
        ended = f"was {status}" if status.startswith("killed") else status
        return f"{ended}, and last printed `{printed[:300]}`" if printed else ended


_kept: list[Pair] = []


def pair() -> Pair:
    if _kept and not _kept[0].is_alive:
        end()
    if not _kept:
        _kept.append(Pair())
    return _kept[0]


@atexit.register
def end() -> None:
    while _kept:
        _kept.pop().end()


def parcel(job: object) -> Parcel:
    """Lambdas, local classes and those of a script or notebook go by value; the rest by name."""
    import cloudpickle  # Only this check needs it.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
                return marshal.loads, (marshal.dumps(value),)
            if isinstance(value, nn.Module) and is_parametrized(value):  # It refuses pickle.
                return object.__new__, (type(value),), vars(value)
            return super().reducer_override(value)

    frames = (each.frame for each in inspect.stack(0) if each.function == "<module>")
    # A file whose top level is running now would run its checks again, if a rank imported it.
    running = {name for frame in frames if (name := frame.f_globals.get("__name__")) in sys.modules}
    with contextlib.ExitStack() as undo:
        for name in running - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        Pickler(pickled := io.BytesIO()).dump(job)
    return Parcel(pickled.getvalue(), str(Path.cwd()), _path(), _own_files())


def _own_files() -> dict[str, tuple[str | None, list[str] | None]]:
    """The modules that are not installed, and the packages above them."""
    found: dict[str, tuple[str | None, list[str] | None]] = {}
    for name, module in list(sys.modules.items()):
        variables = vars(module) if type(module) is type(sys) else {}
        file, folders = variables.get("__file__"), variables.get("__path__")
        is_source = isinstance(file, str) and file.lower().endswith(".py")
        if is_source and lines.is_own(str(file)) and "-packages" not in str(file):
            is_alias = variables.get("__name__") != name
            found |= {} if is_alias else {name: (file, None if folders is None else [*folders])}
    for name in list(found):
        while name := name.rpartition(".")[0]:
            if not getattr(sys.modules.get(name), "__file__", None):
                found.setdefault(name, (None, [*getattr(sys.modules.get(name), "__path__", ())]))
    return found


def _path() -> list[str]:
    return [str(Path(each).absolute()) for each in sys.path]


def _start(log: Path) -> subprocess.Popen[bytes]:
    settings = {IS_RANK: "1", "GLOO_SOCKET_IFNAME": _loopback(), "OMP_NUM_THREADS": "1"}
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-c", _START, *_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env=os.environ | settings | {"CUDA_VISIBLE_DEVICES": "", "MKL_NUM_THREADS": "1"},
        )


def _loopback() -> str:
    """Left to itself, gloo listens on the address of the machine's name."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == "127.0.0.1" for each in addresses):
            return name
    raise OSError("this machine has no loopback interface")
