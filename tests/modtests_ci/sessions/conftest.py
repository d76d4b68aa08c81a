import sys
from dataclasses import dataclass

import pytest

from tests.conftest import Project

NOXFILE = """
    from modtests_ci.sessions import add_sessions
    add_sessions({arguments})
"""


@dataclass
class Nox:
    project: Project

    def configure(self, arguments=""):
        self.project.write("noxfile.py", NOXFILE.format(arguments=arguments))

    def command(self, *args):
        return (sys.executable, "-m", "nox", "--no-color", *args)

    def __call__(self, *args, **options):
        return self.project.call(*self.command(*args), **options)


@pytest.fixture
def nox(project):
    """nox in a scratch project, where no index can be reached."""
    project.env |= {"PIP_NO_INDEX": "1", "MODTESTS_TORCH_INDEX": "pip"}
    made = Nox(project)
    made.configure()
    return made
