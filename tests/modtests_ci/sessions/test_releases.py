import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.errors import UsageError
from modtests_ci.nvidia import Card
from modtests_ci.sessions.releases import RELEASES, cuda_build, release_of

LINUX = "linux-x86_64"
V100, T4, L4, H100, THOR, BLACKWELL = (7, 0), (7, 5), (8, 9), (9, 0), (11, 0), (12, 0)


def build(version, driver, *capabilities, host=LINUX, **environ):
    cards = [Card(f"{driver}.1", each, f"GPU-{at}abc") for at, each in enumerate(capabilities)]
    return cuda_build(version, cards, environ, host)


@pytest.mark.parametrize(
    ("version", "driver", "cards", "expected"),
    [
        ("2.13.0", 580, [H100], "cu130"),
        ("2.13.0", 550, [L4], "cu126"),
        ("2.13.0", 580, [V100], "cu126"),
        ("2.13.0", 570, [BLACKWELL], "cu129"),
        ("2.11.0", 570, [BLACKWELL], "cu128"),
        ("2.13.0", 580, [H100, V100], "cu126"),
        ("2.13.0", 570, [T4, BLACKWELL], "cu129"),
        ("2.13.0", 580, [BLACKWELL, V100, V100], "cu126"),
        ("2.13.0", 550, [None], "cu126"),
        ("2.14.1", 580, [V100], "cu126"),
        ("2.15.0", 580, [V100, T4], "cu132"),
        ("2.9.1", 580, [T4], "cu130"),
        ("3.0", 700, [T4], "cu132"),
    ],
)
def test_the_build_follows_cards_driver_and_version(version, driver, cards, expected):
    assert build(version, driver, *cards) == expected


@pytest.mark.parametrize(
    ("mask", "expected"), [("0", "cu126"), ("1", "cu130"), ("GPU-0a", "cu126"), ("MIG-x", "cu130")]
)
def test_where_no_build_serves_all_the_mask_decides(mask, expected):
    assert build("2.13.0", 580, V100, BLACKWELL, CUDA_VISIBLE_DEVICES=mask) == expected


def test_an_ordinal_is_trusted_only_in_the_order_of_the_bus():
    assert build("2.15.0", 580, V100, H100, CUDA_VISIBLE_DEVICES="0") == "cu132"
    with pytest.raises(UsageError, match=r"capability 7\.0"):
        build("2.15.0", 580, V100, H100, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")


@pytest.mark.parametrize(
    ("version", "driver", "card", "host", "cure"),
    [
        ("2.15.0", 580, V100, LINUX, "can set MODTESTS_TORCH=2.14.0, or name"),
        ("2.15.0", 550, H100, LINUX, "driver to 580 or later, or set MODTESTS_TORCH=2.14.0"),
        ("2.12.0", 570, BLACKWELL, LINUX, "driver to 580 or later, or set MODTESTS_TORCH=2.13.0"),
        ("2.13.0", 570, BLACKWELL, "win-amd64", "MODTESTS_TORCH=2.11.0"),
        ("2.13.0", 470, None, LINUX, "driver to 525 or later, or name"),
        ("2.13.0", 580, T4, "linux-aarch64", "can name an index"),
        ("2.13.0", 580, THOR, LINUX, "can name an index"),
    ],
)
def test_where_no_build_fits_the_error_has_the_cure(version, driver, card, host, cure):
    with pytest.raises(UsageError, match=f"No build of torch {version} .* {driver}.1.*{cure}"):
        build(version, driver, card, host=host)


@given(
    st.sampled_from(list(RELEASES)),
    st.sampled_from([470, 525, 579, 580]),
    st.lists(st.sampled_from([(3, 7), V100, T4, L4, H100, BLACKWELL]), min_size=1, max_size=4),
)
def test_no_other_build_would_serve_more_cards(release, driver, capabilities):
    cards = [Card(f"{driver}.1", each) for each in capabilities]
    served = {b.name: sum(b.runs(c, LINUX) for c in cards) for b in RELEASES[release].cuda}
    try:
        chosen = served[build("{}.{}.0".format(*release), driver, *capabilities)]
    except UsageError:
        chosen = 0
    assert chosen == max(served.values())


def test_the_architectures_are_those_that_torch_lists():
    listed = getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", {})
    by_name = {"cu" + cuda.replace(".", ""): codes for cuda, codes in listed.items()}
    if not isinstance(by_name.get("cu130"), dict):
        pytest.skip("this torch does not list its architectures by host")
    for each in release_of(torch.__version__).cuda:
        assert by_name[each.name] == {"x86_64": set(each.x86), "aarch64": set(each.arm)}
