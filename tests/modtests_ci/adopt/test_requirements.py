import tomllib

import pytest

from modtests_ci.adopt.requirements import session_arguments, to_url
from modtests_ci.errors import UsageError


@pytest.mark.parametrize(
    ("source", "url"),
    [
        ("https://example.invalid/a/b", "git+https://example.invalid/a/b"),
        ("git+https://example.invalid/a/b@v1", "git+https://example.invalid/a/b@v1"),
        ("git@example.invalid:a/b.git", "git+ssh://git@example.invalid/a/b.git"),
        ("https://u:${TOKEN}@example.invalid/b", "git+https://u:${TOKEN}@example.invalid/b"),
        ("https://example.invalid/m-1.tar.gz", "https://example.invalid/m-1.tar.gz"),
    ],
)
def test_a_url_in_any_usual_spelling(tmp_path, source, url):
    assert to_url(source, tmp_path) == url


def test_a_path_is_relative_only_inside_the_repository(tmp_path):
    copy = tmp_path / "vendor" / "mod tésts"
    copy.mkdir(parents=True)
    (copy / "pyproject.toml").touch()
    for spelling in ("vendor/mod tésts", str(copy), copy.as_uri()):
        assert to_url(spelling, tmp_path) == "file:vendor/mod%20t%C3%A9sts"
    assert to_url("../vendor/mod tésts", tmp_path / "other") == copy.resolve().as_uri()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("modtests", "There is no modtests at"),
        ("https://me:hunter2@example.invalid/b", "holds a password"),
        ("https://example.invalid/b\nimport os", "is not a URL"),
    ],
)
def test_a_source_that_would_not_do_is_refused(tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        to_url(source, tmp_path)


@pytest.mark.parametrize(
    ("toml", "names", "arguments"),
    [
        ("[tool.ruff]", [], "install=[]"),
        ("", ["setup.py"], 'install=["-e", "."]'),
        ("[project.optional-dependencies]\ndev = []\ntests = []", [], 'install=["-e", ".[tests]"]'),
        ("[project]\n[dependency-groups]\ndev = []", [], 'install=["-e", "."], groups=["dev"]'),
        (
            "[project.optional-dependencies]\ntest = []\ncu128 = []\n[dependency-groups]\ndev = []",
            ["uv.lock", "requirements.txt"],
            'uv=True, install=["--extra", "test"], groups=["dev"], '
            'install_for={"cuda": ["--extra", "cu128"]}',
        ),
        (
            '[build-system]\n[tool.poetry.group.test.dependencies]\nmock = "^5"\nx = {path = "x"}',
            ["poetry.lock"],
            'install=["-e", ".", "mock"]',
        ),
        (
            '[project]\n[tool.poetry]\npackage-mode=false\ndependencies = {python = "*", x = "*"}',
            ["poetry.lock"],
            'install=["x"]',
        ),
        ('[tool.pdm.dev-dependencies]\ntest = ["mock>=5"]', ["pdm.lock"], 'install=["mock>=5"]'),
        (
            "",
            ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"],
            'install=["-r", "requirements.txt", "-r", "requirements-test.txt"]',
        ),
    ],
)
def test_the_project_is_installed_as_it_declares(tmp_path, toml, names, arguments):
    for name in names:
        (tmp_path / name).touch()
    assert session_arguments(tmp_path, tomllib.loads(toml)) == arguments
