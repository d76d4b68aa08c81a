"""One zip file of the trial's folder, for a machine from which only a few files come back."""

import contextlib
import io
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

from modtests_ci.saving import save

SECONDS_BETWEEN = 15.0


@contextlib.contextmanager
def packed(folder: Path, archive: Path) -> Iterator[None]:
    """Whenever this process is killed, `archive` is whole, and not much older than the folder."""
    done = threading.Event()

    def keep_up() -> None:
        while not done.wait(SECONDS_BETWEEN):
            _pack(folder, archive)

    _pack(folder, archive)
    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _pack(folder, archive)


def _pack(folder: Path, archive: Path) -> None:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
        for path in sorted(folder.rglob("*")):
            if not (path.name.startswith(".") or path.resolve() == archive.resolve()):
                with contextlib.suppress(FileNotFoundError):  # A run replaces its reports.
                    file.write(path, path.relative_to(folder))
    save([data.getvalue()], archive, "Give --pack another place.")
