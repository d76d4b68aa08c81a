import pytest

from modtests_ci.backends import BUILT_IN, declare
from modtests_ci.errors import UsageError
from modtests_ci.sessions import wheel_index
from modtests_ci.sessions.wheel_index import PYTORCH, also_from, index_for, why_unreachable
from tests.modtests_ci.sessions.servers import dead, serving


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv("MODTESTS_TORCH_INDEX", raising=False)
    monkeypatch.setenv("no_proxy", "*")


def test_each_backend_has_its_build(nvidia_smi):
    nvidia_smi("echo 580.65.06")
    backends = declare({"npu": {"device": "npu"}, "big": {"device": "cuda"}})
    names = {name: index_for(backend) for name, backend in backends.items()}
    assert {name: url and url.removeprefix(f"{PYTORCH}/") for name, url in names.items()} == {
        "cpu": "cpu",
        "cuda": "cu130",
        "rocm": "rocm7.2",
        "mps": None,
        "xpu": "xpu",
        "sim": "cpu",
        "npu": "cpu",
        "big": "cu130",
    }


def test_an_older_driver_gets_cuda_12(nvidia_smi):
    nvidia_smi("echo 550.54.15")
    assert index_for(BUILT_IN["cuda"]) == f"{PYTORCH}/cu126"


@pytest.mark.parametrize(
    ("setting", "url"),
    [
        ("nightly/cu132", f"{PYTORCH}/nightly/cu132"),
        ("http://127.0.0.1:1/whl/", "http://127.0.0.1:1/whl"),
        ("pip", None),
        ("", f"{PYTORCH}/cpu"),
    ],
)
def test_the_index_can_be_set(monkeypatch, setting, url):
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", setting)
    assert index_for(BUILT_IN["cpu"]) == url


def test_a_setting_that_is_neither_name_nor_url_is_refused(monkeypatch):
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", "cuda 12")
    with pytest.raises(UsageError, match="a name such as cu126"):
        index_for(BUILT_IN["cpu"])


@pytest.mark.parametrize(("status", "reachable"), [(401, True), (403, False), (502, False)])
def test_only_a_request_to_log_in_counts_as_an_answer(status, reachable):
    with serving(status=status) as url:
        assert (why_unreachable(url.replace("://", "://user:secret@")) is None) is reachable


def test_a_login_is_kept_out_of_the_options_that_nox_logs():
    index = "http://user:secret@127.0.0.1:1/cpu"
    options, env = also_from(index)
    assert (options, env["PIP_EXTRA_INDEX_URL"].split()[-1]) == ([], index)


@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_index_is_given_up(monkeypatch, listening):
    monkeypatch.setattr(wheel_index, "SECONDS_TO_ANSWER", 0.2)
    with dead(listening=listening) as url:
        assert why_unreachable(url)
