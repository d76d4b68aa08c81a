"""A backend's own `args` and `env`: into a plan, which is uploaded, and out of it again."""

import os
import re
import shlex
from dataclasses import replace

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.records.plan import Plan, Setup
from modtests_ci.wording import listed

_SECRET_NAME = re.compile(
    r"(TOKEN|KEY|PASS|PWD|AUTH|(?<![A-Z])PAT)S?(?![A-Z])|SECRET|PASSW|PASSPHRASE|CREDENTIAL",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]+@")


def setup_of(backend: Backend) -> Setup:
    env = {
        name: None if _SECRET_NAME.search(name) or _URL_WITH_LOGIN.search(value) else value
        for name, value in backend.env
    }
    return Setup(backend.device, backend.args, env)


def as_planned(backend: Backend, plan: Plan) -> Backend:
    """With the plan's `args` and `env`. A secret comes from its table here, or the environment."""
    setup, here = plan.setup(backend.name), backend.environ(os.environ)
    if lacking := [name for name, value in setup.env.items() if value is None and name not in here]:
        raise UsageError(
            f"The plan sets {listed(lacking)} for {backend.name}, but keeps no value that may be "
            f"a secret. Set it in the environment, or in [tool.modtests.backends.{backend.name}]."
        )
    env = tuple((name, here[name] if value is None else value) for name, value in setup.env.items())
    return replace(backend, args=setup.args, env=env)


def departure(backend: Backend, plan: Plan) -> str:
    """Says so if the backend's table here is not the one that was planned with."""
    then, now = plan.setup(backend.name), setup_of(backend)
    if (then.args, then.env) == (now.args, now.env):
        return ""
    env = (f"{name}={'...' if v is None else shlex.quote(v)}" for name, v in then.env.items())
    words = " ".join([*env, *map(shlex.quote, then.args)])
    return (
        f"The args or env of {backend.name} in pyproject.toml differ from the plan's, "
        f"which are used: {words or 'none'}"
    )
