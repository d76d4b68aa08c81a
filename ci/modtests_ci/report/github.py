"""What GitHub Actions shows of a run: the step summary, annotations, outputs and the comment."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.records.summary import Result, Summary
from modtests_ci.report.comment import COMMENT_FILE, render_comment
from modtests_ci.report.digest import Digest, digest_of
from modtests_ci.report.markdown import SIZE_LIMIT, markdown
from modtests_ci.report.phrases import on_target
from modtests_ci.report.places import Checkout, Place
from modtests_ci.revision import job_attempt
from modtests_ci.saving import save
from modtests_ci.text import clip, escaped, excerpt, inert, inert_command, one_line
from modtests_ci.wording import listed

# GitHub shows 10 annotations of each severity for a step, and cuts each at 4,096 characters.
_ANNOTATIONS = 10
_MESSAGE_LIMIT = 4_096
_MESSAGE_ESCAPES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | {":": "%3A", ",": "%2C"}


def publish_to_github(summary: Summary, out: Path | None = None) -> None:
    """Print annotations, and append to the files that GitHub's variables name, where set.

    The run's part of the pull request's comment goes into the folder `out`.
    """
    digest, checkout = digest_of(summary), Checkout(Path.cwd())
    if name := os.environ.get("GITHUB_OUTPUT"):
        outputs = {"verdict": summary.verdict, **digest.counts}
        _append(Path(name), "".join(f"{key}={value}\n" for key, value in outputs.items()).encode())
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        path = Path(name)
        # The limit is for the whole step, which may have written there already.
        room = SIZE_LIMIT - (path.stat().st_size if path.is_file() else 0)
        if len(text := markdown(digest, room)) <= room:
            _append(path, text)
    encoding = sys.stdout.encoding or "utf-8"
    for line in _annotations(digest, checkout, encoding):
        print(escaped(line, encoding), flush=True)
    if out is not None:
        part = render_comment(summary, checkout.folder, job_attempt())
        save([part], out / COMMENT_FILE)


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. "
            "Use --github only in a step of a GitHub Actions job."
        ) from None


def _annotations(digest: Digest, checkout: Checkout, encoding: str) -> Iterator[str]:
    errors = [
        (
            f"Error outside the tests{error.shard and f' in {error.shard}'}",
            error.message,
            checkout.place_in(error.message),
        )
        for error in digest.summary.errors[:_ANNOTATIONS]
    ]
    gaps = [(gap.title, gap.reason, None) for gap in digest.gaps[:_ANNOTATIONS]]
    failures = [
        (
            failure.group.title + (failure.history and f" [{failure.history}]"),
            _evidence(failure.example, encoding),
            checkout.place_of(failure.example),
        )
        for failure in digest.failures[:_ANNOTATIONS]
    ]
    # One of each kind comes first, so that ten groups cannot hide an absent shard.
    kinds = (failures, errors, gaps)
    chosen = [each for kind in kinds for each in kind[:1]]
    chosen += [each for kind in kinds for each in kind[1:]]
    for title, message, place in chosen[:_ANNOTATIONS]:
        yield _annotation("error", title, message, place)
    for test in digest.flaky[:_ANNOTATIONS]:
        yield _annotation(
            "warning", "Flaky test", _evidence(test, encoding), checkout.place_of(test)
        )
    if left_out := digest.summary.untested_backends:
        message = f"The verdict says nothing of {listed(left_out, 10)}."
        yield _annotation("notice", "A backend was left out", message, None)


def _evidence(test: Result, encoding: str) -> str:
    lines = [clip(one_line(test.id), 500) + on_target(test)]
    if test.command:
        lines.append(f"Reproduce: {inert_command(test.command, encoding)}")
    return "\n".join([*lines, "", excerpt(test.last_failure.message, 2_000)])


def _annotation(severity: str, title: str, message: str, place: Place | None) -> str:
    title = clip(one_line(title), 250)
    message = clip(inert(message[: 2 * _MESSAGE_LIMIT]).strip() or inert(title), _MESSAGE_LIMIT)
    properties = {**(place._asdict() if place else {}), "title": title}
    listing = ",".join(
        f"{name}={inert(str(value)).translate(str.maketrans(_PROPERTY_ESCAPES))}"
        for name, value in properties.items()
    )
    return f"::{severity} {listing}::{message.translate(str.maketrans(_MESSAGE_ESCAPES))}"
