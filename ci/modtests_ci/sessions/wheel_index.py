"""Which index has a backend's torch build, and whether it answers."""

import contextlib
import http.client
import json
import os
import queue
import re
import sysconfig
import threading
import urllib.error
import urllib.request
from http import HTTPStatus

from modtests_ci import nvidia
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.sessions.releases import DEFAULT_TORCH, cuda_build, release_of

PYTORCH = "https://download.pytorch.org/whl"
ALL = "*"
SECONDS_TO_ANSWER = 3.0
SECONDS_FOR_A_SLOW_INDEX = 60.0


def index_for(backend: Backend, version: str = DEFAULT_TORCH) -> str | None:
    """The index's URL; None leaves the choice to pip's own configuration."""
    return _url(named_for(backend) or _default_name(backend, version))


def named_indexes() -> dict[str, str]:
    """MODTESTS_TORCH_INDEX by backend. A plain value is for them all, and stands under `ALL`."""
    text = os.environ.get("MODTESTS_TORCH_INDEX", "").strip()
    try:
        given = json.loads(text) if text.startswith(("{", "[")) else {ALL: text}
    except ValueError:
        given = None
    if not isinstance(given, dict) or not all(isinstance(each, str) for each in given.values()):
        raise UsageError(
            f"MODTESTS_TORCH_INDEX is {without_login(text)!r}. For an index by backend, give a "
            'JSON object, as in {"cuda": "cu126", "rocm": "rocm7.2"}.'
        )
    for name in filter(None, given.values()):
        _url(name)
    return {backend.casefold(): name for backend, name in given.items() if name}


def named_for(backend: Backend) -> str | None:
    """sim takes cpu's, and a declared backend that of the built-in one with its device."""
    named = named_indexes()
    return named.get(backend.name) or named.get(backend.wheels or ALL) or named.get(ALL)


def _url(name: str | None) -> str | None:
    if name is None or name == "pip":
        return None
    if re.match(r"(https?|file)://", name):
        return name.rstrip("/")
    if not re.fullmatch(r"\w[\w./]*", name):
        raise UsageError(
            f"MODTESTS_TORCH_INDEX names {without_login(name)!r}. "
            "Give a URL, a name such as cu126, or pip."
        )
    return f"{PYTORCH}/{name}"


def is_named(index: str) -> bool:
    """Whether the user chose the index, which is then never swapped for another."""
    return index in map(_url, named_indexes().values())


def any_build_serves(index: str) -> bool:
    """Every build runs on the CPU."""
    return index == f"{PYTORCH}/cpu" and not is_named(index)


def patience(index: str, version: str) -> float:
    """Seconds to wait for it: many, if pip's own torch would then come, and be another build."""
    on_linux = sysconfig.get_platform().startswith("linux")
    is_on_pypi = on_linux and index == f"{PYTORCH}/{release_of(version).cuda[0].name}"
    loses_nothing = is_named(index) or is_on_pypi or any_build_serves(index)
    return SECONDS_TO_ANSWER if loses_nothing else SECONDS_FOR_A_SLOW_INDEX


def why_unreachable(index: str, seconds: float) -> str | None:
    """pip would retry an index that does not answer for minutes."""
    if index.startswith("file:"):
        return None
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    # A socket's timeout does not cover the look-up of its name.
    threading.Thread(target=lambda: answers.put(_ask(index, seconds)), daemon=True).start()
    with contextlib.suppress(queue.Empty):
        return answers.get(timeout=seconds)
    return f"no answer in {seconds:g} s"


def also_from(index: str) -> tuple[list[str], dict[str, str]]:
    """The options and variables with which pip looks in `index` as well."""
    if index == without_login(index):
        return [f"--extra-index-url={index}"], {}
    # nox logs options. The variable is not logged, but hides the extra indexes in pip.conf.
    return [], {"PIP_EXTRA_INDEX_URL": f"{os.environ.get('PIP_EXTRA_INDEX_URL', '')} {index}"}


def without_login(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url)


def _ask(index: str, seconds: float) -> str | None:
    try:
        with urllib.request.urlopen(f"{without_login(index)}/torch/", timeout=seconds):
            return None
    except urllib.error.HTTPError as error:
        # pip has the credentials.
        return None if error.code == HTTPStatus.UNAUTHORIZED else str(error)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(error)


def _default_name(backend: Backend, version: str) -> str | None:
    if named := re.search(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)$", version):
        name = named[1]
    elif backend.wheels == "cuda":
        name = cuda_build(version, nvidia.cards(), os.environ, sysconfig.get_platform())
    elif backend.wheels == "rocm":
        name = release_of(version).rocm
    elif backend.wheels is None:
        return None
    else:
        name = backend.wheels
    return f"nightly/{name}" if ".dev" in version else name
