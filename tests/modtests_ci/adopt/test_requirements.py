import tomllib

import pytest

from modtests_ci.adopt.requirements import describe_needs, session_arguments, to_url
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


@pytest.mark.parametrize(
    ("name", "text", "extra"),
    [
        ("setup.py", 'setup(extras_require={"docs": [], "test": [], **more})', "test"),
        ("setup.py", "more = dict(tests=[])\nsetup(extras_require=more)", "tests"),
        ("setup.py", 'x = {}\nx["dev"] = x["testing"] = []\nsetup(extras_require=x)', "testing"),
        ("setup.py", 'other = {"test": []}\nsetup(extras_require=read("test"))', ""),
        ("setup.py", "print 'test'", ""),
        ("setup.cfg", "\ufeff[options.extras_require]\r\ndev =\r\n  mock\r\n", "dev"),
        ("pyproject.toml", "[tool.setuptools.dynamic.optional-dependencies]\ntest = {}", "test"),
        ("pyproject.toml", "[tool.poetry.extras]\ntest = []", "test"),
    ],
)
def test_an_extra_is_found_wherever_it_is_declared(tmp_path, name, text, extra):
    (tmp_path / "setup.py").touch()
    (tmp_path / name).write_bytes(text.encode())
    project = tomllib.loads(text) if name == "pyproject.toml" else {}
    package, said = (f".[{extra}]", f"in the extra {extra}") if extra else (".", "no requirements")
    assert session_arguments(tmp_path, project) == f'install=["-e", "{package}"]'
    assert said in describe_needs(tmp_path, project)


@pytest.mark.parametrize(
    "name", ["test-requirements.txt", "requirements/_tests.txt", "tests/requirements.txt"]
)
def test_a_file_of_requirements_is_found_by_any_usual_name(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    assert session_arguments(tmp_path, {}) == f'install=["-r", "{name}"]'
    assert describe_needs(tmp_path, {}).endswith(f"in {name}")
