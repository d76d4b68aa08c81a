import pytest

from modtests_ci.backends import BUILT_IN, declare
from modtests_ci.errors import UsageError
from modtests_ci.sessions import wheel_index
from modtests_ci.sessions.wheel_index import (
    PYTORCH,
    also_from,
    index_for,
    patience,
    why_unreachable,
)
from tests.modtests_ci.sessions.servers import dead, serving


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv("MODTESTS_TORCH_INDEX", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("sysconfig.get_platform", lambda: "linux-x86_64")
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


@pytest.mark.parametrize(
    ("backend", "version", "name", "seconds"),
    [
        ("cuda", "2.13.0", "cu126", 60),
        ("cuda", "2.15.0", "cu132", 3),
        ("cuda", "2.13.0+cu129", "cu129", 60),
        ("cuda", "2.17.0.dev20261201", "nightly/cu132", 60),
        ("rocm", "2.15.0", "rocm10.0", 60),
        ("xpu", "2.13.0", "xpu", 60),
        ("sim", "2.13.0", "cpu", 3),
    ],
)
def test_the_index_follows_the_machine_and_the_version(nvidia_smi, backend, version, name, seconds):
    nvidia_smi("echo 580.65.06, 9.0; echo 580.65.06, 7.0")
    index = index_for(BUILT_IN[backend], version)
    assert (index, patience(index, version)) == (f"{PYTORCH}/{name}", seconds)


@pytest.mark.parametrize("name", ["cpu", "cu130"])
def test_a_named_index_stands_whatever_the_cards(nvidia_smi, monkeypatch, name):
    nvidia_smi("echo 470.1, 3.7")
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", name)
    assert index_for(BUILT_IN["cuda"]) == f"{PYTORCH}/{name}"
    assert not wheel_index.any_build_serves(f"{PYTORCH}/{name}")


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


def test_json_names_an_index_for_some_backends_alone(monkeypatch):
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", ' {"CUDA": "cu126", "mps": "", "xpu": "pip"}\n')
    backends = declare({"big": {"device": "cuda"}})
    found = [index_for(backends[name]) for name in ("cuda", "big", "cpu", "mps", "xpu")]
    assert found == [f"{PYTORCH}/cu126", f"{PYTORCH}/cu126", f"{PYTORCH}/cpu", None, None]
    assert [wheel_index.is_named(url) for url in found[1:3]] == [True, False]


@pytest.mark.parametrize("text", ["{cuda: http://a:secret@b}", '["cu126"]', '{"cuda": 126}'])
def test_wrong_json_is_refused_without_its_password(monkeypatch, text):
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", text)
    with pytest.raises(UsageError, match="give a JSON object") as caught:
        index_for(BUILT_IN["cpu"])
    assert "secret" not in str(caught.value)


def test_a_setting_that_is_neither_name_nor_url_is_refused(monkeypatch):
    monkeypatch.setenv("MODTESTS_TORCH_INDEX", "cuda 12")
    with pytest.raises(UsageError, match="a name such as cu126"):
        index_for(BUILT_IN["cpu"])


@pytest.mark.parametrize(("status", "reachable"), [(401, True), (403, False), (502, False)])
def test_only_a_request_to_log_in_counts_as_an_answer(status, reachable):
    with serving(status=status) as url:
        assert (why_unreachable(url.replace("://", "://user:secret@"), 60) is None) is reachable


def test_a_login_is_kept_out_of_the_options_that_nox_logs():
    index = "http://user:secret@127.0.0.1:1/cpu"
    options, env = also_from(index)
    assert (options, env["PIP_EXTRA_INDEX_URL"].split()[-1]) == ([], index)


@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_index_is_given_up(listening):
    with dead(listening=listening) as url:
        assert why_unreachable(url, 0.2)
