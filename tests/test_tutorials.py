"""Each tutorial is followed to the letter, in an empty folder.

A block of `python` or `toml` is a file, and a `diff` is an edit; a first line `# NAME` names it.
Each line of a block of `sh` is run. It must exit with 0, but for the last line of a block that
follows `<!-- exit N -->`. A block of `text` is what the block before it prints. There `...` stands
for any text, a time for any time, and white space for any white space.
"""

import os
import re
import sys
from pathlib import Path

import pytest

PAGES = sorted((Path(__file__).parents[1] / "docs" / "tutorials").glob("*.md"))

# These need a network, so they are the only commands that are not run.
NOT_RUN = ("pip install ", "git push ")

BLOCK = re.compile(r"^(?:<!-- exit (\d) -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TIME = re.compile(r"\b(?:\d+ min )?\d+(?:\.\d+)? ?s\b")
READER = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "reader" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "reader@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


def first_absent(shown, printed):
    """The first part of what a page shows that was not printed in its turn, or None."""
    shown, printed = (" ".join(TIME.sub("TIME", text).split()) for text in (shown, printed))
    for part in map(str.strip, shown.split("...")):
        if part not in printed:
            return part
        printed = printed[printed.index(part) + len(part) :]
    return None


def edited(text, diff):
    def side(mark):
        return "".join(f"{line[1:]}\n" for line in diff.splitlines() if line[:1] != mark)

    before, after = side("+"), side("-")
    assert text.count(before) == 1, f"This must occur once:\n{before}\nin:\n{text}"
    return text.replace(before, after)


def follow(page, project):
    """Gives each output that is not as shown, so that one run tells all that must be mended."""
    printed = ""
    for status, language, body in BLOCK.findall(page):
        if language == "sh":
            printed = ""
            lines = body.replace("\\\n", "").splitlines()
            for line, exit in zip(lines, [0] * (len(lines) - 1) + [int(status or 0)], strict=True):
                if not line.startswith(NOT_RUN):
                    output = project.call("sh", "-c", line, exit=exit, env=READER)
                    print(f"$ {line}\n{output}")
                    printed += output
        elif language == "text":
            if absent := first_absent(body, printed):
                yield absent
        else:
            heading, _, rest = body.partition("\n")
            assert heading.startswith("# "), f"This block names no file:\n{body}"
            file = project.path / heading.removeprefix("# ")
            if language == "diff":
                file.write_text(edited(file.read_text(encoding="utf-8"), rest), encoding="utf-8")
            else:
                project.write(file, body)


@pytest.mark.skipif(sys.platform == "win32", reason="the tutorials are for a POSIX shell")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_reader_sees_what_the_page_shows(project, page):
    assert list(follow(page.read_text(encoding="utf-8"), project)) == []


@pytest.mark.parametrize(
    ("shown", "absent"),
    [
        ("one two\n...\nfour took 2 min 3 s", None),
        ("one ... took", None),
        ("one three", "one three"),
        ("three ... two", "two"),
        ("one ... 5 passed", "5 passed"),
    ],
)
def test_only_dots_and_times_are_free(shown, absent):
    assert first_absent(shown, "one  two\nthree\nfour took 0.4 s: 4 passed") == absent


@pytest.mark.skipif(sys.platform == "win32", reason="the tutorials are for a POSIX shell")
def test_a_page_that_is_wrong_is_caught(project):
    page = "```toml\n# a.toml\nx = 1\n```\n```diff\n# a.toml\n-x = 1\n+x = 2\n```\n"
    shows = "```sh\ncat a.toml\n```\n```text\nx = 1\n```\n"
    assert list(follow(page + shows, project)) == ["x = 1"]
    assert list(follow("<!-- exit 1 -->\n```sh\ntrue\nfalse\n```\n", project)) == []
    with pytest.raises(AssertionError):
        list(follow("<!-- exit 1 -->\n```sh\ntrue\n```\n", project))


def test_the_readme_shows_its_finding_as_it_is_printed(project):
    blocks = BLOCK.findall((PAGES[0].parents[2] / "README.md").read_text(encoding="utf-8"))
    (_, _, module), (_, _, console) = blocks[:2]
    project.write("layers.py", module)
    command, _, shown = console.removeprefix("$ ").partition("\n")
    assert first_absent(shown, project.call("sh", "-c", command, exit=1, env=READER)) is None
