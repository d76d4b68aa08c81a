"""Which index has a backend's torch build, and whether it answers."""

import contextlib
import http.client
import os
import queue
import re
import threading
import urllib.error
import urllib.request
from http import HTTPStatus

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.sessions.hardware import nvidia_driver

PYTORCH = "https://download.pytorch.org/whl"
SECONDS_TO_ANSWER = 3.0
FIRST_DRIVER_FOR_CUDA_13 = 580


def index_for(backend: Backend) -> str | None:
    """The index's URL; None leaves the choice to pip's own configuration."""
    name = os.environ.get("MODTESTS_TORCH_INDEX") or _default_name(backend)
    if name is None or name == "pip":
        return None
    if re.match(r"(https?|file)://", name):
        return name.rstrip("/")
    if not re.fullmatch(r"\w[\w./]*", name):
        raise UsageError(
            f"MODTESTS_TORCH_INDEX is {name!r}. Give a URL, a name such as cu126, or pip."
        )
    return f"{PYTORCH}/{name}"


def why_unreachable(index: str) -> str | None:
    """pip would retry an index that does not answer for minutes."""
    if index.startswith("file:"):
        return None
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    # A socket's timeout does not cover the look-up of its name.
    threading.Thread(target=lambda: answers.put(_ask(index)), daemon=True).start()
    with contextlib.suppress(queue.Empty):
        return answers.get(timeout=SECONDS_TO_ANSWER)
    return f"no answer in {SECONDS_TO_ANSWER:g} s"


def also_from(index: str) -> tuple[list[str], dict[str, str]]:
    """The options and variables with which pip looks in `index` as well."""
    if index == without_login(index):
        return [f"--extra-index-url={index}"], {}
    # nox logs options. The variable is not logged, but hides the extra indexes in pip.conf.
    return [], {"PIP_EXTRA_INDEX_URL": f"{os.environ.get('PIP_EXTRA_INDEX_URL', '')} {index}"}


def without_login(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url, count=1)


def _ask(index: str) -> str | None:
    try:
        with urllib.request.urlopen(f"{without_login(index)}/torch/", timeout=SECONDS_TO_ANSWER):
            return None
    except urllib.error.HTTPError as error:
        # pip has the credentials.
        return None if error.code == HTTPStatus.UNAUTHORIZED else str(error)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(error)


def _default_name(backend: Backend) -> str | None:
    if backend.wheels == "cuda":
        driver = nvidia_driver()
        if driver is not None and driver < FIRST_DRIVER_FOR_CUDA_13:
            return "cu126"
        return "cu130"
    return "rocm7.2" if backend.wheels == "rocm" else backend.wheels
