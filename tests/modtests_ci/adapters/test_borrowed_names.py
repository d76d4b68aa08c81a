"""Says which borrowed name a new version of a library broke, and keeps them in the adapters."""

import ast
import functools
import inspect
import pkgutil
from importlib.metadata import version
from pathlib import Path

import pytest

import modtests
import modtests_ci

LIBRARIES = {"_pytest": "pytest", "xdist": "pytest-xdist", "execnet": "execnet"}

# Each function or class, and the words that its source must still hold.
BORROWED = {
    "_pytest.runner:pytest_sessionstart": "_setupstate",
    "_pytest.runner:SetupState.teardown_exact": "nextitem",
    "_pytest.fixtures:FixtureDef.finish": "request cached_result",
    "_pytest.fixtures:FixtureDef.execute": "functools.partial(self.finish, request=request)",
    "_pytest.unraisableexception:collect_unraisable": "config.stash[unraisable_exceptions]",
    "_pytest.threadexception:collect_thread_exception": "config.stash[thread_exceptions]",
    "_pytest.cacheprovider:LFPlugin.__init__": "cache/lastfailed",
    "_pytest.outcomes:Skipped.__init__": "_use_item_location",
    "_pytest._code.code:ExceptionRepr": "reprcrash",
    "_pytest._code.code:ReprFileLocation": "message",
    "_pytest.doctest:ReprFailDoctest": "reprlocation_lines",
    "_pytest.fixtures:FixtureLookupErrorRepr": "errorstring",
    "_pytest.cacheprovider:pytest_configure": "lfplugin nfplugin",
    "xdist.dsession:DSession.__init__": "_active_nodes _session nodemanager queue",
    "xdist.dsession:DSession.loop_once": "worker_",
    "xdist.dsession:DSession.worker_workerready": "node workerinfo",
    "xdist.dsession:DSession.worker_workerfinished": "node",
    "xdist.dsession:DSession.worker_errordown": "node error",
    "xdist.dsession:DSession.worker_collectionfinish": "node ids group_names",
    "xdist.dsession:DSession.worker_testreport": "node rep",
    "xdist.plugin:pytest_configure": "dsession",
    "xdist.workermanage:NodeManager.__init__": "config specs",
    "xdist.workermanage:WorkerController.__init__": "nodemanager gateway config putevent",
    "xdist.workermanage:WorkerController.setup": "send((self.workerinput, basetemp remote_exec",
    "xdist.remote:setup_config": "config basetemp",
    "xdist.remote:WorkerInteractor.__init__": "config channel workerid testrunuid",
    "xdist.remote:WorkerInteractor.sendevent": "name kwargs",
    "xdist.remote:WorkerInteractor.pytest_runtest_logreport": "testreport worker_id testrun_uid",
    "execnet.gateway_base:serve": "io id",
    "execnet.gateway_base:get_execmodel": "main_thread_only",
    "execnet.gateway_base:Popen2IO.__init__": "outfile infile execmodel",
    "execnet.gateway:Gateway.__init__": "io spec",
    "pytest_cov.plugin:pytest_load_initial_conftests": "'_cov'",
    "pytest_cov.plugin:CovPlugin": "cov_controller options.cov_fail_under options.cov_precision",
    "coverage.control:Coverage.get_data": "_collector.flush_data",
}


@pytest.mark.parametrize("name", BORROWED)
def test_a_borrowed_name_is_still_there(name):
    package = name.partition(".")[0]
    library = LIBRARIES.get(package, package)
    blame = f"{library} {version(library)} broke its module in modtests_ci/adapters"
    try:
        source = inspect.getsource(pkgutil.resolve_name(name))
    except (ImportError, AttributeError):
        pytest.fail(f"{blame}: {name} is gone", pytrace=False)
    gone = [word for word in BORROWED[name].split() if word not in source]
    assert not gone, f"{blame}: {name} has no {' or '.join(gone)}"


def nodes(package):
    for file in Path(package.__file__).parent.rglob("*.py"):
        if "adapters" not in file.parts:
            yield from ((file, node) for node in ast.walk(ast.parse(file.read_bytes())))


def defined_privately(package):
    for _, node in nodes(package):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.FunctionDef | ast.arg):
            yield node.arg if isinstance(node, ast.arg) else node.name


@functools.cache
def private_names():
    names = {name for each in LIBRARIES for name in defined_privately(__import__(each))}
    private = {name for name in names if name.startswith("_") and not name.endswith("__")}
    # The first are undocumented; the others also belong to the standard library or to torch.
    return private - {"_exit", "_version"} | {"reprcrash", "errorstring", "reprlocation_lines"}


def borrowed_by(node):
    match node:
        case ast.Import(names=names):
            return next((each.name for each in names if is_internal(each.name)), None)
        case ast.ImportFrom(module=str(module)) if module == "execnet" or is_internal(module):
            return module
        case ast.Attribute(value=ast.Name(id="self")):
            return None
        case (
            ast.Attribute(attr=name)
            | ast.keyword(arg=name)
            | ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(name), *_])
        ):
            return name if name in private_names() else None
    return None


def is_internal(module):
    return module.startswith(("_pytest", "xdist", "execnet."))


@pytest.mark.parametrize(
    "line",
    [
        "from _pytest.runner import SetupState",
        "import xdist.remote",
        "from execnet import gateway_base",
        "session._setupstate",
        "skip(_use_item_location=True)",
        "getattr(longrepr, 'reprcrash', None)",
    ],
)
def test_each_way_to_borrow_is_seen(line):
    assert any(map(borrowed_by, ast.walk(ast.parse(line))))


@pytest.mark.parametrize("package", [modtests, modtests_ci])
def test_only_the_adapters_borrow(package):
    uses = ((file, node, borrowed_by(node)) for file, node in nodes(package))
    assert [f"{file}:{node.lineno}: {name}" for file, node, name in uses if name] == []
