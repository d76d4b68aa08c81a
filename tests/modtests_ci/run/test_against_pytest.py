"""Seeded suites, run by plain pytest and by modtests: if pytest is red, so are we.

The one exception is a test that passes alone and fails after another. It is flaky, or passes if
the two are parted. `SUITES=300` runs more of them than the gate has time for.
"""

import os
import random
import textwrap

import pytest

SCOPES = ("function", "class", "module", "package", "session")

RECORDER = '''
import json, os, pytest

SEEN = {}

def pytest_runtest_makereport(item, call):
    """An xfail mark hides the teardown of another test's parameter, which fails in a set-up."""
    if "PLAIN" in os.environ and call.when == "setup" and call.excinfo:
        if any(entry.name == "finish" for entry in call.excinfo.traceback):
            open("failed-teardown", "w").close()

def pytest_runtest_logreport(report):
    if "PLAIN" in os.environ:
        kind = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        own = not isinstance(report, pytest.SubtestReport)
        if report.when != "teardown" and (own or report.failed):
            SEEN[report.nodeid] = "failed" if SEEN.get(report.nodeid) == "failed" else kind
        with open(os.environ["PLAIN"], "w") as file:
            json.dump(SEEN, file)
'''

# The set-up and the teardown, as they go well and badly. A leak depends on who used the fixture.
SOUND = [("pass", "pass")] * 5 + [("pytest.skip('absent')", "pass")]
FAULTY = [("raise OSError", "pass"), ("pass", "raise OSError"), *[("pass", "assert not it")] * 3]

GREEN = [
    *[("", "pass")] * 6,
    ("", "pytest.skip('later')"),
    ("@pytest.mark.skip", "assert 0"),
    ("@pytest.mark.xfail", "assert 0"),
    ("@pytest.mark.xfail", "pass"),
    ("", "with subtests.test(): pytest.skip()"),
]
RED = [
    ("", "assert 0"),
    ("@pytest.mark.xfail(strict=True)", "pass"),
    ("@pytest.mark.xfail(raises=KeyError)", "raise OSError"),
    ("", "with subtests.test(): assert 0"),
    ("", "request.addfinalizer(lambda: 1 / 0)"),
]


class Suite:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.faults = chance.choice([0.0, 0.03, 0.03, 0.1, 0.5])
        self.dist = chance.choice(["load", "loadgroup", "loadscope", "loadfile"])
        self.serials = iter(range(10**6))
        self.fixtures = [f"fixture{n}" for n in range(chance.randint(1, 5))]
        self.files = {"conftest.py": RECORDER + "".join(map(self.fixture, self.fixtures))}
        for number in range(chance.randint(1, 3)):
            package = chance.choice(["", "one/", "two/"])
            self.files |= {f"{package}__init__.py": ""} if package else {}
            kinds = [self.test, self.test, self.plain_class, self.steps, self.case, self.pollution]
            parts = (chance.choice(kinds)() for _ in range(chance.randint(1, 5)))
            self.files[f"{package}test_{number}.py"] = "import pytest, unittest\n" + "".join(parts)

    def is_faulty(self, times=1):
        return self.chance.random() < times * self.faults

    def fixture(self, name):
        setup, teardown = self.chance.choice(FAULTY if self.is_faulty(4) else SOUND)
        options = f"scope={self.chance.choice(SCOPES)!r}, autouse={self.chance.random() < 0.2}"
        options += ", params=[1, 2]" * (self.chance.random() < 0.15)
        return (
            f"@pytest.fixture({options})\ndef {name}():\n"
            f"    {setup}\n    yield (it := [])\n    {teardown}\n"
        )

    def test(self, first=""):
        mark, body = self.chance.choice(RED if self.is_faulty() else GREEN)
        used = [name for name in self.fixtures if self.chance.random() < 0.3]
        leaks = "".join(f"{name}.append(1); " for name in used if self.chance.random() < 0.3)
        group = "@pytest.mark.xdist_group('port')\n" * (self.chance.random() < 0.15)
        arguments = ", ".join(["request", "subtests", *used])
        name = f"test_{next(self.serials)}"
        return f"{group}{mark}\ndef {name}({first}{arguments}):\n    {leaks}pass\n    {body}\n"

    def plain_class(self):
        tests = "".join(self.test("self, ") for _ in range(self.chance.randint(1, 4)))
        return f"class Test{next(self.serials)}:\n{textwrap.indent(tests, '    ')}"

    def steps(self):
        """Each needs the state that the one before it leaves."""
        serial = next(self.serials)
        steps = "".join(
            f"    def test_{n}(self):\n        self.done.append({n})\n"
            f"        assert self.done == {list(range(n + 1))} and {not self.is_faulty()}\n"
            for n in range(self.chance.randint(2, 4))
        )
        mark = f"@pytest.mark.xdist_group('steps{serial}')"
        return f"{mark}\nclass TestSteps{serial}:\n    done = []\n{steps}"

    def case(self):
        up, down, sub = (f"assert {not self.is_faulty()}" for _ in range(3))
        return (
            f"class Case{next(self.serials)}(unittest.TestCase):\n"
            f"    @classmethod\n    def setUpClass(cls): {up}\n"
            f"    @classmethod\n    def tearDownClass(cls): {down}\n"
            f"    def test_a(self):\n        with self.subTest(): {sub}\n"
            "    def test_b(self): pass\n"
        )

    def pollution(self):
        n = next(self.serials)
        return (
            f"dirty{n} = []\ndef test_polluter{n}():\n    dirty{n}.append(1)\n"
            f"    assert {not self.is_faulty(2)}\n"
            f"def test_victim{n}(): assert not dirty{n}\n"
        )


SEEDS = {*range(int(os.environ.get("SUITES", "5"))), 179}
"""In 179, an xfail mark hides a failed teardown from pytest."""


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_where_pytest_is_red_so_are_we(project, seed):
    made = Suite(seed)
    for name, text in made.files.items():
        project.write(name, text)
    project.write("pytest.ini", "")
    plain = project.pytest("-q", "-rfE", "--tb=no", env={"PLAIN": "plain.json"}, exit=None)
    red = [line for line in plain.splitlines() if line.startswith(("FAILED", "ERROR", "SUBFAIL"))]
    spread = [
        f"--{name}={made.chance.randint(least, most)}"
        for name, least, most in (("shards", 1, 3), ("workers", 1, 3), ("retries", 0, 2))
    ]
    output = project.modtests("run", *spread, "--", "--dist", made.dist, exit=None)
    summary, ours, theirs = project.summary(), project.outcomes(), project.json("plain.json")
    assert ours.keys() == theirs.keys() and "missing" not in ours.values(), output

    if (project.path / "failed-teardown").exists():
        red.append("ERROR in a teardown")
    if [line for line in red if "test_victim" not in line or line.startswith("ERROR")]:
        assert summary["verdict"] == "failed", plain + output
    elif not red:
        assert summary["verdict"] != "failed", plain + output
    if not any(line.startswith("ERROR") for line in red):  # pytest pins a teardown on any test.
        for test in (test for test in ours if "test_victim" not in test):
            assert ours[test] == theirs[test], f"{test}\n{plain}{output}"
