"""Keeps one comment on a pull request up to date, from the parts that the reports hold.

This text is the one step of modtests-comment.yml that has the token. It needs only the standard
library, so that the job neither checks the pull request out nor installs anything.
"""

import hashlib
import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

LIMIT = 65_536
AUTHOR = "github-actions[bot]"
SIGNS = {"failed": "\u274c", "incomplete": "\u26a0\ufe0f", "passed": "\u2705"}
TRIES, LONGEST_WAIT = 4, 180


class Part(NamedTuple):
    """Of one call of the tests' workflow. `texts` say the same, shortest first."""

    key: str
    attempt: int
    verdict: str
    tested: list[str]
    untested: list[str]
    texts: list[str]


class Refused(Exception):
    def __init__(self, why: str, wait: float | None = None, level: str = "warning") -> None:
        """`wait` is how many seconds must pass before another try, if one can help."""
        super().__init__(why)
        self.wait, self.level = wait, level


def read_parts(folder: Path) -> list[Part | None]:
    """The newest attempt of each call, the worst first. `None` stands for a damaged one."""
    found = [_read(path) for path in sorted(folder.rglob("modtests-comment.json"))]
    parts = sorted(filter(None, found), key=lambda part: part.attempt)
    newest = {part.key: part.attempt for part in parts}
    parts = [part for part in parts if part.attempt == newest[part.key]]
    parts.sort(key=lambda part: (list(SIGNS).index(part.verdict), part.key))
    return [*parts, *(each for each in found if each is None)]


def _read(path: Path) -> Part | None:
    try:
        fields = json.loads(path.read_bytes())
        part = Part(*(fields[name] for name in Part._fields))
        "".join([part.key, part.texts[0], *part.texts, *part.tested, *part.untested]).encode()
        return part if part.verdict in SIGNS and isinstance(part.attempt, int) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def compose(found: Sequence[Part | None], results: Sequence[str], footer: str) -> str:
    """`results` are those of the jobs that made the parts. A loss never reads as a pass."""
    parts = [*filter(None, found)]
    red = sum(part.verdict != "passed" for part in parts)
    lost = (
        not parts
        or None in found
        or sum(each not in ("success", "skipped") for each in results) > red
    )
    verdict = parts[0].verdict if red or not lost else "incomplete"
    head = f"## {SIGNS[verdict]} modtests: {verdict}"
    tested = {name for part in parts for name in part.tested}
    left_out = sorted({name for part in parts for name in part.untested} - tested)
    if names := ", ".join(re.sub(r"\W", "", name) for name in left_out[:20])[:500]:
        head += f", without {names}\n\nConfigured, and left out of this run: {names}."
    if lost:
        head += "\n\n**A job failed or left no report.** The run's log has the cause."
    room = LIMIT - _size(head + footer) - 500
    texts: list[str] = []
    for part in parts:
        if _size(part.texts[0]) > room:
            footer = f"Left out for want of room: {len(parts) - len(texts)} more.\n\n{footer}"
            break
        texts.append(part.texts[0])
        room -= _size(part.texts[0])
    # A step at a time, so that one long part cannot starve the others.
    for step in range(1, max((len(part.texts) for part in parts), default=0)):
        for at, part in enumerate(parts[: len(texts)]):
            for longer in part.texts[step : step + 1]:
                if (more := _size(longer) - _size(texts[at])) <= room:
                    texts[at], room = longer, room - more
    body = "\n\n---\n\n".join([*map(str.strip, texts), footer])
    return f"{head}\n\n{body}"


def _size(text: str) -> int:
    """With its separator. No way of counting characters gives more than the bytes."""
    return len(text.encode()) + 10


class Api:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url.rstrip("/"), token

    def call(self, method: str, url: str, body: str | None = None) -> tuple[Any, str]:
        """The answer, and the address of its next page."""
        if not url.startswith(f"{self.url}/"):
            raise Refused("the API pointed to another host")
        data = None if body is None else json.dumps({"body": body}).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = urllib.request.Request(url, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                following = re.search(r'<([^>]+)>; *rel="next"', response.headers.get("Link", ""))
                return json.loads(response.read() or "null"), following[1] if following else ""
        except urllib.error.HTTPError as error:
            raise _refusal(method, error) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Refused(f"the API gave no usable answer ({type(error).__name__})", 0) from None

    def pages(self, url: str) -> Iterator[Any]:
        while url:
            page, url = self.call("GET", url)
            yield from page


def _refusal(method: str, error: urllib.error.HTTPError) -> Refused:
    status, headers = error.code, error.headers
    why, limited = f"the API answered {status}", "the API's rate limit was reached"
    if status >= 500 or (status == 404 and method in ("PATCH", "DELETE")):
        return Refused(why, 0)
    if status not in (403, 404, 429):
        return Refused(why)
    if (wait := headers.get("Retry-After", "")).isdecimal():
        return Refused(limited, int(wait))
    reset = headers.get("X-RateLimit-Reset", "")
    if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return Refused(limited, int(reset) + 1 - time.time())
    if status == 429 or b"rate limit" in error.read().lower():
        return Refused(limited, 60)
    why = "this job may not write one. It needs `pull-requests: write`, which a fork never gets"
    return Refused(why, level="notice")


def post(api: Api, env: Mapping[str, str], text: str) -> str:
    """It looks before it writes, so it can be repeated after a write whose answer was lost."""
    issues = f"{api.url}/repos/{env['GITHUB_REPOSITORY']}/issues"
    comments = f"{issues}/{env['PULL_REQUEST']}/comments"
    workflow = env.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].rpartition("/")[2]
    marker = f"<!-- modtests {hashlib.sha256(workflow.encode()).hexdigest()[:12]} run"
    run = int(env["GITHUB_RUN_ID"]), int(env["GITHUB_RUN_ATTEMPT"])
    ours = [
        (comment["id"], (int(match[1]), int(match[2])))
        for comment in api.pages(f"{comments}?per_page=100")
        if (comment.get("user") or {}).get("login") == AUTHOR
        and (match := re.match(rf"{marker} (\d+)\.(\d+) -->", comment.get("body") or ""))
    ]
    if any(theirs > run for _, theirs in ours):
        return "A newer run has written the comment, which stays as it is."
    body = f"{marker} {run[0]}.{run[1]} -->\n{text}"
    if not ours:
        api.call("POST", comments, body)
        return "Wrote the comment."
    api.call("PATCH", f"{issues}/comments/{ours[0][0]}", body)
    for twin, _ in ours[1:]:  # Two runs found none at the same moment.
        api.call("DELETE", f"{issues}/comments/{twin}")
    return "Updated the comment."


def main(env: Mapping[str, str], sleep: Callable[[float], None] = time.sleep) -> str:
    """The line for the log. No refusal fails the job: the report has the verdict."""
    if not (env.get("PULL_REQUEST") and env.get("TOKEN")):
        return "::notice::No comment was written: there is no pull request, or no token."
    run = (
        f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
    )
    footer = (
        f"Of commit {env['HEAD_SHA'][:10]}. [The run]({run}) has the whole report. "
        "Unpack its report artifact as `test-results` to use a command above."
    )
    results = [job["result"] for job in json.loads(env["JOBS"]).values()]
    text = compose(read_parts(Path(env["PARTS"])), results, footer)
    api, tries = Api(env["GITHUB_API_URL"], env["TOKEN"]), 0
    while True:
        try:
            return post(api, env, text)
        except Refused as refusal:
            tries += 1
            if refusal.wait is None or refusal.wait > LONGEST_WAIT or tries == TRIES:
                return f"::{refusal.level}::The comment was not brought up to date: {refusal}."
            sleep(max(refusal.wait, 2**tries))


if __name__ == "__main__":
    print(main(os.environ))
