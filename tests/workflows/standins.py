"""Local stand-ins for the official actions and for `gh`, with the traps of the real ones.

Run as `standins.py NAME`. Artifacts and caches are folders under $STORE.
"""

import contextlib
import fnmatch
import io
import itertools
import json
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path
from urllib.parse import quote, unquote


def upload_artifact(inputs):
    name, path = inputs["name"], Path(inputs["path"])
    if set(name) & set('":<>|*?\r\n/\\'):
        sys.exit(f"The artifact name {name!r} is not valid.")
    if fnmatch.fnmatchcase(name, os.environ.get("LOSE_UPLOADS", "")):
        return
    base = path if path.is_dir() else path.parent
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    if inputs["include-hidden-files"] != "true":
        files = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    if not files:
        sys.exit("No files were found." if inputs["if-no-files-found"] == "error" else 0)
    target = _artifacts(os.environ["GITHUB_RUN_ID"]) / name
    if inputs["overwrite"] == "true":
        shutil.rmtree(target, ignore_errors=True)
    give_id(target)
    target.mkdir(parents=True)
    for file in files:
        _copy(file, target / file.relative_to(base))


def download_artifact(inputs):
    folder, target = _artifacts(os.environ["GITHUB_RUN_ID"]), Path(inputs["path"])
    found = [folder / inputs["name"]] if inputs["name"] else list(folder.glob(inputs["pattern"]))
    for artifact in found:
        lone = len(found) == 1
        shutil.copytree(artifact, target if lone else target / artifact.name, dirs_exist_ok=True)


def restore_cache(inputs):
    """The newest entry with a prefix: of this branch, or else of the default one."""
    refs = (os.environ["GITHUB_REF"], "refs/heads/main")
    for ref, prefix in itertools.product(refs, inputs["restore-keys"].splitlines()):
        entries = _cache(ref).glob(quote(prefix, safe="") + "*")
        if newest := max(entries, key=os.path.getmtime, default=None):
            _copy(newest, Path(inputs["path"]))
            _output("cache-matched-key", unquote(newest.name))
            return


def save_cache(inputs):
    entry = _cache(os.environ["GITHUB_REF"]) / quote(inputs["key"], safe="")
    if Path(inputs["path"]).exists() and not entry.exists():
        _copy(Path(inputs["path"]), entry)


def setup_python(inputs):
    if os.environ.get("UNSUPPORTED_SYSTEM"):
        sys.exit(f"The version '{inputs['python-version']}' was not found for this system.")
    _output("python-path", shutil.which("python"))


def gh(args):
    if args[0] != "api":
        options = dict(zip(args[3::2], args[4::2], strict=True))
        source = _artifacts(args[2]) / options["--name"]
        shutil.copytree(source, options["--dir"], dirs_exist_ok=True)
        return
    if fnmatch.fnmatchcase(args[1], os.environ.get("REFUSE_REQUESTS", "")):
        sys.exit("gh: API rate limit exceeded for installation (HTTP 403)")
    artifacts = sorted(_artifacts("").glob("*/*"), key=_id, reverse=True)
    query = dict(arg.removeprefix("--raw-field=").partition("=")[::2] for arg in args[2:])
    match args[1].split("/")[4:]:
        case ["artifacts", id, "zip"]:
            [found] = (each for each in artifacts if _id(each) == int(id))
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for file in found.rglob("*"):
                    archive.write(file, file.relative_to(found))
            sys.stdout.buffer.write(packed.getvalue())
            return
        case ["runs", run, "artifacts"]:
            found = [each for each in artifacts if each.parent.name == run]
        case ["artifacts"]:
            found = [each for each in artifacts if each.name == query["name"]]
    page, size = int(query.get("page", 1)), int(query["per_page"])
    print(json.dumps({"artifacts": [*map(_listed, found[(page - 1) * size : page * size])]}))


def start_run(store, id, branch="main", fork=False):
    """Notes what GitHub knows of a run."""
    run = {"id": id, "head_branch": branch, "repository_id": 7, "head_repository_id": 7 + fork}
    (store / "runs").mkdir(parents=True, exist_ok=True)
    (store / "runs" / str(id)).write_text(json.dumps(run))


def give_id(artifact):
    """Each upload gets a higher id than any before, also when it replaces one or jobs race."""
    (ids := Path(os.environ["STORE"], "ids")).mkdir(parents=True, exist_ok=True)
    for id in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (ids / str(id)).symlink_to(artifact)
            return


def _listed(artifact):
    run = Path(os.environ["STORE"], "runs", artifact.parent.name)
    return {
        "id": _id(artifact),
        "name": artifact.name,
        "size_in_bytes": sum(file.stat().st_size for file in artifact.rglob("*")),
        "expired": False,
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(artifact.stat().st_mtime)),
        "workflow_run": json.loads(run.read_bytes()),
    }


def _id(artifact):
    links = Path(os.environ["STORE"], "ids").iterdir()
    return max(int(link.name) for link in links if link.readlink() == artifact)


def _output(name, value):
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as output:
        print(f"{name}={value}", file=output)


def _artifacts(run):
    return Path(os.environ["STORE"], "artifacts", run)


def _cache(ref):
    return Path(os.environ["STORE"], "caches", quote(ref, safe=""))


def _copy(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():
        shutil.copytree(file, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(file, target)


# Each with the inputs that it takes. The Python and the wheels at hand serve.
ACTIONS = {
    "upload-artifact": (
        upload_artifact,
        "name path if-no-files-found overwrite include-hidden-files retention-days",
    ),
    "download-artifact": (download_artifact, "name pattern path"),
    "cache/restore": (restore_cache, "path key restore-keys"),
    "cache/save": (save_cache, "path key"),
    "cache": (None, "path key"),
    "setup-python": (setup_python, "python-version cache cache-dependency-path"),
}

if __name__ == "__main__":
    if sys.argv[1] == "gh":
        gh(sys.argv[2:])
    else:
        ACTIONS[sys.argv[1]][0](json.loads(os.environ["INPUTS"]))
