import pytest

from modtests_ci.merge import merge
from tests.modtests_ci.merge.helpers import attempt, main, make_plan, notes, write_run

TESTS = [f"t{n}" for n in range(40)]


def merged(out, attempts_of):
    results = {test: attempts_of(n) for n, test in enumerate(TESTS)}
    return merge([write_run(out, make_plan({"cuda-1": TESTS}), results)])


def on(letter, device, host="gpu-box", **more):
    return attempt(letter, host=host, device=str(device), **more)


def test_failures_that_pass_on_another_device_point_at_the_first(tmp_path):
    def attempts_of(n):
        return [on("F", 3, message=f"Error{n}"), on("p", 0)] if n % 8 == 3 else [on("p", n % 4)]

    said = notes(merged(tmp_path, attempts_of))
    assert "5 tests such as t3 failed only on device 3 of gpu-box" in said
    assert "5 of them passed elsewhere" in said


def test_one_cause_on_one_host_is_seen_among_other_failures(tmp_path):
    def attempts_of(n):
        error = "ECC error" if n % 4 == 1 else "AssertionError" if n in (0, 2, 3) else ""
        return [on("F" if error else "p", n % 3, f"host{n % 4}", message=error)]

    assert "10 tests such as t1 failed only on host host1" in notes(merged(tmp_path, attempts_of))


@pytest.mark.parametrize(
    "attempts_of",
    [
        lambda n: [on("F" if n < 12 else "p", n % 4)],
        lambda n: [on("F" if n < 12 else "p", 0)],
        lambda n: [on("F" if n in (0, 2, 4) else "p", n % 2)],
        lambda n: [on("F", 3), on("F", 0)] if n % 4 == 3 else [on("p", n % 4)],
    ],
    ids=["spread", "one device", "too few to tell", "fails elsewhere too"],
)
def test_no_hardware_is_blamed_without_evidence(tmp_path, attempts_of):
    assert notes(merged(tmp_path, attempts_of)) == ""


def test_a_test_that_only_ever_fails_on_one_host(tmp_path):
    plan = make_plan({"cpu-1": ["t"]}, revision=main("c"))
    for number in range(12):
        host = f"host{number % 3}"
        out = write_run(
            tmp_path / str(number),
            plan,
            {"t": [attempt("F" if host == "host2" else "p", host=host)]},
        )
        summary = merge([out], history=tmp_path / "history.db")
    assert "t has failed in 4 runs, all on host host2, and passed all 8 times" in notes(summary)
