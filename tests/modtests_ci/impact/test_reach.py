"""Each way in which an edit can reach a test that never calls the edited function itself."""

import sys

import pytest

from tests.modtests_ci.impact.helpers import EVERYTHING, Repository

pytestmark = pytest.mark.slow

FILES = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["."]
        addopts = "--doctest-modules"
    """,
    "README.md": "Hello",
    "NOTES.md": "Unread",
    "notes/first.md": "Listed",
    "data/table.csv": "1,2",
    "csrc/kernel.cu": "// kernel",
    "scripts/release.py": "print(1)\n",
    "lib/__init__.py": "",
    "lib/plain.py": '''
        import threading

        LIMIT = 3

        def double(x, by=2):
            """Twice that."""
            return x * by  # a comment

        def unused():
            return "unused"

        def in_thread():
            return "thread"

        def in_pool():
            return "pool"

        class Worker(threading.Thread):
            def run(self):
                self.done = "run"

        def only_read():
            return "read"

        class Base:
            size = 1

            def name(self):
                return "base"

        class Child(Base):
            pass
    ''',
    "lib/constants.py": "WIDTH = 8\n",
    "lib/derived.py": """
        from lib.constants import WIDTH

        def _table():
            return [WIDTH]

        TABLE = _table()
    """,
    "lib/documented.py": '''
        def triple(x):
            """
            >>> triple(1)
            3
            """
            return 3 * x
    ''',
    "lib/work.py": """
        def for_cache(): return "cache"
        def for_singleton(): return "singleton"
        def for_dict(): return "dict"
        def for_attribute(): return "attribute"
        def for_memo(): return "memo"
        def for_disk(): return "disk"
        def for_default(): return "default"
        def for_missing(): return "missing"
        def for_session(): return "session"
        def for_teardown(): return "teardown"
        def for_inner(): return "inner"
        def for_class(): return "class"
        def for_values(): return [1]
    """,
    "lib/caches.py": """
        import functools
        from lib import work

        _one, _known = None, {}

        @functools.lru_cache
        def cached():
            return work.for_cache()

        def singleton():
            global _one
            if _one is None:
                _one = work.for_singleton()
            return _one

        def by_key(key, make):
            if key not in _known:
                _known[key] = make()
            return _known[key]

        class Lazy:
            _value = None

            def value(self):
                if self._value is None:
                    self._value = work.for_attribute()
                return self._value

        LAZY = Lazy()

        def on_disk(file):
            if not file.exists():
                file.write_text(work.for_disk())
            return file.read_text()

        def remember(function):
            results = {}
            def wrapper():
                if not results:
                    results[0] = function()
                return results[0]
            return wrapper

        @remember
        def remembered():
            return work.for_memo()
    """,
    "lib/tables.py": """
        import collections
        from lib import work

        def fill(): return work.for_default()

        class Known(dict):
            def __missing__(self, key):
                self[key] = work.for_missing()
                return self[key]

        DEFAULTS, KNOWN = collections.defaultdict(fill), Known()
    """,
    "tests/test_tables.py": """
        from lib import tables

        def test_filled_1(): tables.DEFAULTS[1], tables.KNOWN[1]
        def test_filled_2(): tables.DEFAULTS[1], tables.KNOWN[1]
    """,
    "tests/hooks.py": "def on_start():\n    return 'start'\n",
    "tests/conftest.py": """
        import hooks

        def pytest_sessionstart():
            hooks.on_start()
    """,
    "tests/test_plain.py": """
        import concurrent.futures, inspect, os, pathlib, threading
        from lib import plain

        POOL = concurrent.futures.ThreadPoolExecutor(1)

        def test_double(): assert plain.double(1) == 2
        def test_child(): assert plain.Child().name() == "base"
        def test_limit(): assert plain.LIMIT == 3
        def test_thread():
            thread = threading.Thread(target=plain.in_thread)
            thread.start()
            thread.join()
        def test_worker():
            worker = plain.Worker()
            worker.start()
            worker.join()
        def test_pool_first(): POOL.submit(int).result()
        def test_pool_second(): POOL.submit(plain.in_pool).result()
        def test_source(): assert "read" in inspect.getsource(plain.only_read)
        def test_source_again(): assert "read" in inspect.getsource(plain.only_read)
        def test_readme(): assert pathlib.Path("README.md").read_text()
        def test_listing(): assert os.listdir("notes")
    """,
    "tests/test_derived.py": """
        from lib.derived import TABLE
        def test_table(): assert TABLE == [8]
    """,
    "tests/test_derived_too.py": """
        def test_table_too():
            from lib.derived import TABLE
            assert TABLE == [8]
    """,
    "tests/test_caches.py": """
        from lib import caches, work

        def test_cached_1(): caches.cached()
        def test_cached_2(): caches.cached()
        def test_singleton_1(): caches.singleton()
        def test_singleton_2(): caches.singleton()
        def test_dict_1(): caches.by_key(1, work.for_dict)
        def test_dict_2(): caches.by_key(1, work.for_dict)
        def test_lazy_1(): caches.LAZY.value()
        def test_lazy_2(): caches.LAZY.value()
        def test_disk_1(tmp_path): caches.on_disk(tmp_path.parent / "kept")
        def test_disk_2(tmp_path): caches.on_disk(tmp_path.parent / "kept")
        def test_memo_1(): caches.remembered()
        def test_memo_2(): caches.remembered()
    """,
    "tests/test_fixtures.py": """
        import unittest, pytest
        from lib import work

        @pytest.fixture(scope="session")
        def model():
            yield work.for_session()
            work.for_teardown()

        @pytest.fixture(scope="module")
        def inner(): return work.for_inner()

        @pytest.fixture(scope="module")
        def outer(request): return request.getfixturevalue("inner")

        def test_model_1(model): pass
        def test_model_2(model): pass
        def test_model_by_name(request): request.getfixturevalue("model")
        def test_inner(inner): pass
        def test_outer_1(outer): pass
        def test_outer_2(outer): pass

        class TestOld(unittest.TestCase):
            @classmethod
            def setUpClass(cls): work.for_class()
            def test_old_1(self): pass
            def test_old_2(self): pass
    """,
    "tests/test_values.py": """
        import pytest
        from lib import work

        def pytest_generate_tests(metafunc):
            metafunc.parametrize("value", work.for_values(), ids=["a"])

        def test_value(value): assert value == 1
    """,
    "tests/test_workers.py": """
        import multiprocessing, platform, subprocess, sys

        def test_subprocess(): subprocess.run([sys.executable, "-S", "-c", "pass"])
        def test_spawn():
            child = multiprocessing.get_context("spawn").Process(target=int)
            child.start()
            child.join()
        def test_profiler():
            before = sys.getprofile()
            sys.setprofile(lambda *event: None)
            sys.setprofile(before)
            assert platform.system()
        def test_platform(): platform.architecture()
    """,
}

BLIND = {"subprocess", "spawn"} | ({"profiler"} if sys.version_info < (3, 12) else set())
PLAIN = {"double", "child", "limit", "thread", "pool_first", "pool_second", "readme", "listing"}
PLAIN |= {"worker", "source", "source_again"}
TABLES = {"table", "table_too"}
MODEL = {"model_1", "model_2", "model_by_name"}


def both(name):
    return {f"{name}_1", f"{name}_2"}


EDITS = {
    "a body": ("lib/plain.py", "x * by", "x + by", {"double"}),
    "a body that nothing runs": ("lib/plain.py", '"unused"', "1", set()),
    "a test": ("tests/test_plain.py", "LIMIT == 3", "LIMIT == 4", {"limit"}),
    "in a thread": ("lib/plain.py", '"thread"', "1", {"thread"}),
    "a thread's own method": ("lib/plain.py", '"run"', "1", {"worker"}),
    "in an earlier test's thread": ("lib/plain.py", '"pool"', "1", {"pool_second"}),
    "source that is read": ("lib/plain.py", '"read"', "1", {"source", "source_again"}),
    "a constant": ("lib/plain.py", "LIMIT = 3", "LIMIT = 4", PLAIN),
    "a default": ("lib/plain.py", "by=2", "by=3", PLAIN),
    "a decorator": ("lib/plain.py", "def unused", "@staticmethod\ndef unused", PLAIN),
    "a class body": ("lib/plain.py", "size = 1", "size = 2", PLAIN),
    "an override": ("lib/plain.py", "    pass", "    def name(self): pass", PLAIN),
    "a docstring": ("lib/plain.py", "Twice", "Thrice", PLAIN),
    "a new generator": ("lib/plain.py", 'return "unused"', "yield", PLAIN),
    "a constant's importers": ("lib/constants.py", "8", "9", TABLES),
    "run at import": ("lib/derived.py", "[WIDTH]", "[]", TABLES),
    "what a doctest runs": ("lib/documented.py", "3 * x", "x", {"lib.documented.triple"}),
    "lru_cache": ("lib/work.py", '"cache"', "1", both("cached")),
    "lru_cache's own body": ("lib/caches.py", "work.for_cache()", "1", both("cached")),
    "a singleton": ("lib/work.py", '"singleton"', "1", both("singleton")),
    "a dict of results": ("lib/work.py", '"dict"', "1", both("dict")),
    "a lazy attribute": ("lib/work.py", '"attribute"', "1", both("lazy")),
    "a memoising decorator": ("lib/work.py", '"memo"', "1", both("memo")),
    "a cache on disk": ("lib/work.py", '"disk"', "1", both("disk")),
    "a defaultdict": ("lib/work.py", '"default"', "1", both("filled")),
    "a dict that fills itself": ("lib/work.py", '"missing"', "1", both("filled")),
    "a session fixture": ("lib/work.py", '"session"', "1", MODEL),
    "its teardown": ("lib/work.py", '"teardown"', "1", MODEL),
    "a fixture's fixture": ("lib/work.py", '"inner"', "1", {"inner", *both("outer")}),
    "setUpClass": ("lib/work.py", '"class"', "1", both("old")),
    "parameters": ("lib/work.py", "[1]", "[2]", {"value[a]"}),
    "prose that is read": ("README.md", "Hello", "Bye", {"readme"}),
    "prose": ("NOTES.md", "Unread", "Still", set()),
    "prose in a listed folder": ("notes/second.md", None, "New", {"listing"}),
    "a script": ("scripts/release.py", "1", "2", set()),
    "a deleted test file": ("tests/test_values.py", None, None, {"value[a]"}),
}
REACHING_ALL = {
    "a hook's helper": ("tests/hooks.py", "'start'", "1"),
    "conftest.py": ("tests/conftest.py", "hooks.on_start()", "pass"),
    "a new conftest.py": ("conftest.py", None, ""),
    "configuration": ("pyproject.toml", "--doctest", "-q --doctest"),
    "data": ("data/table.csv", "1", "3"),
    "untracked data": ("data/new.csv", None, "1"),
    "a native source": ("csrc/kernel.cu", "kernel", "faster"),
    "a new module": ("lib/random.py", None, "x = 1"),
    "a deleted module": ("lib/constants.py", None, None),
    "deleted prose": ("NOTES.md", None, None),
    "a test file's effect": ("tests/test_derived.py", "def test", "TABLE.clear()\ndef test"),
    "a module that no file names": ("lib/documented.py", "    3\n", "    4\n"),
    "what only the compiler refuses": ("lib/plain.py", 'return "unused"', "nonlocal x"),
    "a syntax error": ("lib/plain.py", "def unused()", "def unused("),
}
REACHING_NOTHING = {
    "a comment": ("lib/plain.py", "# a comment", "# another\n    # and more"),
    "layout": ("lib/plain.py", "return x * by", "return (\n        x*by\n    )"),
    "quotes": ("lib/work.py", '"cache"', "'cache'"),
    "a docstring's margin": ("lib/plain.py", '"""Twice that."""', '"""\n    Twice that.\n    """'),
    "a comment in conftest.py": ("tests/conftest.py", "import hooks", "import hooks  # Ours."),
    "a mark of the byte order": ("lib/constants.py", "WIDTH = 8\n", "\ufeffWIDTH = 8\r\n"),
    "what a run leaves": ("lib/__pycache__/other.pyc", None, "x"),
}


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("mapped")).commit(FILES)
    repository.map("--workers=1", "--", "--cov=lib", "--cov-branch", "--ignore=scripts")
    return repository


@pytest.fixture
def repository(mapped):
    yield mapped
    mapped.restore()


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_reaches_these_tests_and_those_that_start_processes(repository, name):
    *edit, expected = EDITS[name]
    repository.edit(*edit)
    assert repository.chosen() == expected | BLIND


@pytest.mark.parametrize("name", REACHING_ALL)
def test_in_doubt_everything_runs(repository, name):
    repository.edit(*REACHING_ALL[name])
    assert REACHING_ALL[name][0] in repository.affected().everything


@pytest.mark.parametrize("name", REACHING_NOTHING)
def test_what_changes_no_code_reaches_nothing(repository, name):
    repository.edit(*REACHING_NOTHING[name])
    assert repository.chosen() == set()


def test_a_comment_reaches_the_tests_that_read_it(repository):
    repository.edit("lib/plain.py", '"read"', '"read"  # type: str')
    assert repository.chosen() == {"source", "source_again"}


def test_a_new_test_file_brings_only_its_own_tests(repository):
    repository.edit("tests/test_new.py", None, "def test_new(): pass")
    assert repository.chosen(added=["tests/test_new.py::test_new"]) == {"new", *BLIND}


def test_a_renamed_module_runs_everything(repository):
    repository.git("mv", "lib/constants.py", "lib/sizes.py")
    assert repository.chosen() == EVERYTHING


def test_a_group_is_chosen_whole(repository):
    repository.edit(*EDITS["a body"][:3])
    groups = {"test_double": "steps", "test_table": "steps", "test_limit": "other"}
    assert repository.chosen(groups=groups) == {"double", "table", *BLIND}


def test_each_reason_tells_how_the_edit_gets_there(repository):
    for name in ("a body", "a session fixture", "lru_cache", "run at import"):
        repository.edit(*EDITS[name][:3])
    reasons = {id.partition("::")[2]: why for id, why in repository.affected().reasons.items()}
    assert reasons["test_double"] == "double changed in lib/plain.py"
    assert reasons["test_model_2"].endswith("lib/work.py (used by the session fixture 'model')")
    assert reasons["test_cached_2"].endswith("lib/work.py (its result may be cached)")
    assert reasons["test_table_too"].startswith("_table changed in lib/derived.py (used when ")
    assert reasons["test_spawn"].endswith("and another process may use it")


def test_coverage_is_measured_beside_the_map(mapped):
    report = mapped.call(
        sys.executable, "-m", "coverage", "report", "--include=lib/derived.py,lib/caches.py"
    )
    assert report.split()[-1] == "100%"
