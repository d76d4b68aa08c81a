"""Local stand-ins for the official actions and for `gh`, with the traps of the real ones.

Run as `standins.py NAME`. Artifacts and caches are folders under $STORE.
"""

import fnmatch
import json
import os
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import quote, unquote

REPOSITORY_ID = 7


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
    """The newest entry with the prefix: of this branch, or else of the default one."""
    for ref in (os.environ["GITHUB_REF"], "refs/heads/main"):
        entries = _cache(ref).glob(quote(inputs["restore-keys"], safe="") + "*")
        if newest := max(entries, key=os.path.getmtime, default=None):
            _copy(newest, Path(inputs["path"]))
            with Path(os.environ["GITHUB_OUTPUT"]).open("a") as output:
                print(f"cache-matched-key={unquote(newest.name)}", file=output)
            return


def save_cache(inputs):
    entry = _cache(os.environ["GITHUB_REF"]) / quote(inputs["key"], safe="")
    if Path(inputs["path"]).exists() and not entry.exists():
        _copy(Path(inputs["path"]), entry)


def gh(args):
    if args[0] == "api":
        name = next(arg for arg in args if arg.startswith("name=")).removeprefix("name=")
        print(
            json.dumps({"artifacts": [_listed(path) for path in _artifacts("").glob(f"*/{name}")]})
        )
    else:
        options = dict(zip(args[3::2], args[4::2], strict=True))
        source = _artifacts(args[2]) / options["--name"]
        shutil.copytree(source, options["--dir"], dirs_exist_ok=True)


def _listed(artifact):
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(artifact.stat().st_mtime))
    repository = {"repository_id": REPOSITORY_ID, "head_repository_id": REPOSITORY_ID}
    run = {"id": int(artifact.parent.name), "head_branch": "main", **repository}
    return {"expired": False, "created_at": created, "workflow_run": run}


def _artifacts(run):
    return Path(os.environ["STORE"], "artifacts", run)


def _cache(ref):
    return Path(os.environ["STORE"], "caches", quote(ref, safe=""))


def _copy(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


# Each with the inputs that it takes. Two do nothing: the Python and the wheels at hand serve.
ACTIONS = {
    "upload-artifact": (
        upload_artifact,
        "name path if-no-files-found overwrite include-hidden-files retention-days",
    ),
    "download-artifact": (download_artifact, "name pattern path"),
    "cache/restore": (restore_cache, "path key restore-keys"),
    "cache/save": (save_cache, "path key"),
    "cache": (None, "path key"),
    "setup-python": (None, "python-version cache cache-dependency-path"),
}

if __name__ == "__main__":
    if sys.argv[1] == "gh":
        gh(sys.argv[2:])
    else:
        ACTIONS[sys.argv[1]][0](json.loads(os.environ["INPUTS"]))
