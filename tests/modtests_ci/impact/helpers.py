"""A git repository whose suite is mapped once, and then asked about one edit after another."""

import contextlib

from modtests_ci.impact.tree import Checkout
from modtests_ci.plan.affected import Chooser
from modtests_ci.records.plan import read_plan
from modtests_ci.run.protocol.messages import Test as Collected
from tests.conftest import Project

EVERYTHING = "everything"
LEFT_BY_RUNS = (".modtests/*", "test-results/*", ".coverage", ".pyc")
"""No .gitignore lists them, as in a project that has just begun."""


class Repository(Project):
    def git(self, *args):
        return self.call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *args)

    def commit(self, files=None):
        for name, text in (files or {}).items():
            self.write(name, text)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all", ".", *(f":(exclude)*{each}" for each in LEFT_BY_RUNS))
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self

    def map(self, *args, folder=".", **options):
        self.folder = self.path / folder
        output = self.modtests("run", "--map-code", *args, cwd=self.folder, **options)
        self.plan = read_plan(self.folder / "test-results/plan.json")
        return output

    def edit(self, name, old, new):
        """With no `old` it writes the file, and with no `new` deletes it."""
        file = self.path / name
        if new is None:
            file.unlink()
        elif old is None:
            self.write(name, new)
        else:
            text = file.read_text()
            assert old in text
            file.write_text(text.replace(old, new, 1))

    def restore(self):
        self.git("reset", "--quiet", "--hard")
        self.git("clean", "-qfd", *(f"--exclude=*{each}" for each in LEFT_BY_RUNS))

    def affected(self, ref="HEAD", *, added=(), conditions=None, groups=None):
        """As `modtests plan` finds it, without the cost of collecting."""
        backend = self.plan.shards[0].backend
        ids = [*(test for shard in self.plan.shards for test in shard.tests), *added]
        tests = [Collected(id, group=(groups or {}).get(id.partition("::")[2])) for id in ids]
        with contextlib.chdir(self.folder):
            history = self.folder / ".modtests/history.db"
            chooser = Chooser(Checkout.around(self.folder), ref, history, "")
            return chooser.choose(backend, tests, conditions or self.plan.conditions[backend])

    def chosen(self, *args, **options):
        """The names of the chosen tests, without `test_`."""
        affected = self.affected(*args, **options)
        names = {test.rpartition("::")[2].removeprefix("test_") for test in affected.reasons}
        return EVERYTHING if affected.everything else names
