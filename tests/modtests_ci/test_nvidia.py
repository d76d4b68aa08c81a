from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.nvidia import Card, cards, parse


def test_a_lost_card_and_an_unknown_fact_hide_nothing_else(nvidia_smi):
    nvidia_smi(r"""
        echo 'Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error'
        printf '580.65.06, 9.0, GPU-aa, Exclusive_Process\r\n580.65.06, [N/A], [N/A], Default\n'
        exit 15
    """)
    assert cards() == [Card("580.65.06", (9, 0), "GPU-aa", True), Card("580.65.06")]


def test_an_old_program_is_asked_for_less(nvidia_smi):
    nvidia_smi("""
        case "$1" in *compute_cap*) echo 'Field "compute_cap" is not valid.'; exit 2; esac
        echo 470.182.03
    """)
    assert cards() == [Card("470.182.03")]


def test_a_program_that_hangs_is_given_up(nvidia_smi):
    nvidia_smi("exec /bin/sleep 600")
    assert cards(seconds=0.1) == []


@given(st.text("0123456789.,[N/A] \n²", max_size=30))
def test_noise_before_a_card_does_not_lose_it(noise):
    assert parse(f"{noise}\n550.54, 12.0")[-1] == Card("550.54", (12, 0))
