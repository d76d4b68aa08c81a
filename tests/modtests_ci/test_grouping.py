import pytest

from modtests_ci.grouping import group_findings, shared_headline
from modtests_ci.records.finding import Finding, finding_of, raised_from
from modtests_ci.signatures import signature, without_numbers
from modtests_ci.wording import describe

KERNEL = RuntimeError("\"conv\" not implemented for 'BFloat16'")


def cell(check, error=None, module="Net", dtype="float32", kind="failure", case="Net()", **fields):
    symptom = f"In {check}" if error else f"In {check}, the output differs in 3 of 8 elements."
    finding = Finding(kind, symptom, raised_from(error), check=check, case=case, **fields)
    return finding, {"module": module, "check": check, "dtype": dtype}


def plain(error, line):
    return Finding("failure", raised=raised_from(error), line=line), {}


def test_a_forward_that_raises_is_one_group_whatever_was_being_done():
    line = "net.py:9: return x.numpy()"
    located = [
        cell("to", TypeError("cannot convert"), line=line, echoes=("forward",)),
        cell("compile", RuntimeError("the compiler gave up"), echoes=("forward",)),
        cell("forward", RuntimeError("it requires grad"), line=line),
        cell("copies", TypeError("no BFloat16"), dtype="bfloat16", line=line, cause="copy"),
        cell("grad", RuntimeError("it requires grad"), line=line, case="Net(2)"),
    ]
    assert group_findings(located) == [[2, 3, 4, 0, 1]]


def test_a_forward_with_wrong_values_is_one_group_with_its_echoes():
    located = [
        cell("gradgrad", echoes=("grad", "forward")),
        cell("forward"),
        cell("forward", dtype="float16", case="Net(2)"),
        cell("forward", module="Other"),
        cell("save_load"),
        cell("to", case="Net(3)", echoes=("forward",)),
    ]
    assert group_findings(located) == [[1, 2, 0], [3], [4], [5]]


@pytest.mark.parametrize("lines", [("", ""), ("a.py:1: conv1d(x)", "b.py:2: conv2d(x)")])
def test_one_error_of_many_modules_is_one_group(lines):
    located = [
        cell("forward", KERNEL, module, "bfloat16", line=line)
        for module, line in zip(("Conv1d", "Conv2d"), lines, strict=True)
    ]
    assert group_findings(located) == [[0, 1]]
    assert shared_headline(located) == f"RuntimeError: {KERNEL}"


def test_different_faults_stay_apart():
    located = [
        cell("forward", RuntimeError("shapes (2x3) and (4x5)"), "A", line="a.py:1: x @ w"),
        cell("forward", RuntimeError("shapes (2x7) and (4x5)"), "B", line="b.py:1: x @ w"),
        cell("empty_batch", ValueError("empty"), "A", line="a.py:5: x.max()"),
        cell("registered", module="A", cause="unregistered"),
        cell("registered", module="B", cause="unregistered"),
        cell("forward", module="A", dtype="float16"),
    ]
    assert group_findings(located) == [[index] for index in range(6)]


def test_an_echo_goes_to_its_own_error_and_joins_no_two_faults():
    located = [
        cell("forward"),
        cell("forward", KERNEL, dtype="bfloat16"),
        cell("to", KERNEL, echoes=("forward",)),
        cell("autocast", dtype="bfloat16", echoes=("forward",)),
    ]
    assert group_findings(located) == [[0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("source", "echo", "groups"),
    [
        ({"cause": "dtype"}, {}, [[0], [1]]),
        ({"kind": "advisory"}, {}, [[1], [0]]),
        ({"dtype": "float16"}, {}, [[0, 1]]),
        ({"dtype": "float16"}, {"kind": "advisory"}, [[0], [1]]),
        ({"dtype": "float16"}, {"varies": ("sizes",)}, [[0], [1]]),
        ({}, {"varies": ("sizes",)}, [[0, 1]]),
        ({}, {"kind": "advisory"}, [[0, 1]]),
        ({"echoes": ("to",)}, {}, [[0], [1]]),
    ],
)
def test_what_explains_an_echo(source, echo, groups):
    located = [cell("forward", **source), cell("to", echoes=("forward",), **echo)]
    assert group_findings(located) == groups


def test_plain_tests_share_an_error_but_a_bare_assertion_only_at_one_line():
    located = [
        plain(OSError("port 80"), "a.py:1: connect()"),
        plain(OSError("port 81"), "b.py:1: connect()"),
        (Finding("failure", "OSError: port 82"), {}),
        plain(AssertionError("assert 1 == 2"), "a.py:2: assert n == 2"),
        plain(AssertionError("assert 3 == 2"), "a.py:2: assert n == 2"),
        plain(AssertionError("assert 1 == 2"), "a.py:9: assert m == 2"),
    ]
    assert group_findings(located) == [[0, 1, 2], [3, 4], [5]]


def test_a_finding_is_described_from_its_symptom_to_its_cure():
    error = ValueError("\n".join("abcdefgh"))
    finding = Finding("failure", "After .to()", raised_from(error), "a.py:1: f()", "Mend it.")
    assert describe(finding) == (
        "After .to(): ValueError: a\n  b\n  c\n  d\n  e\n  f\n  at a.py:1: f()\nMend it."
    )
    assert describe(Finding("failure", raised=raised_from(KeyError()))) == "KeyError"
    assert describe(Finding("advisory", "It differs.", cure="Look.")) == "It differs.\nLook."


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("off by 1.5e-07 after 12ms", "off by -3 after 7.25ms"),
        ("took 12345678.5", "took 1"),
        ("shape (2, 3) is not [4]", "shape (5,) is not [1, 2, 3]"),
        ("mat1 (2x3) tensor([1., 2.])", "mat1 (16x8x4) tensor([-0.5])"),
        ("<Foo at 0x7f3a> Bar@1b6d3586", "<Foo at 0xDEAD> Bar@a4554617"),
        ("worker 'gw0' lost /tmp/tmpab_x1yzq/f", "worker 'gw12' lost /tmp/tmpk3jd8wqp/f"),
        ("job 437f8a75-ec69-48cf-9bda-e3f5045c2c28", "job 00000000-aaaa-bbbb-cccc-dddddddddddd"),
    ],
)
def test_numbers_and_addresses_make_no_new_cause(one, other):
    assert without_numbers(one) == without_numbers(other)


def test_digits_within_names_stay():
    line = "Conv2d has no float16 kernel in sha256 or utf8; defaced"
    assert without_numbers(line) == line


def test_a_missing_operator_is_a_group_of_its_own_wherever_it_shows():
    def lacking(operator, key):
        return RuntimeError(f"Could not run '{operator}' with arguments from the '{key}' backend")

    located = [
        cell("forward", lacking("aten::a", "NPU"), line="net.py:9: f(x)"),
        cell("grad", lacking("aten::b", "NPU"), line="net.py:9: f(x)", echoes=("forward",)),
        cell("to", lacking("aten::a", "AutogradNPU"), "Other", line="other.py:1: g(x)"),
        cell("copies", ValueError("no"), line="net.py:9: f(x)"),
    ]
    assert group_findings(located) == [[0, 2], [1], [3]]


def signed(error, line="a.py:1: f()", test="t", **axes):
    return signature(Finding("failure", raised=raised_from(error), line=line), axes, test)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("got tensor([[1., 2.], [3., 4.]])", "got tensor([nan, -inf, ..., 1e-05])"),
        ("size torch.Size([]) at 0x7f", "size torch.Size([2, 3]) at 0x1b"),
        ("no /tmp/pytest-of-ann/pytest-1/t0/a.txt", r"no C:\Users\bo\Temp\popen-gw1\t0\a.txt"),
    ],
)
def test_a_signature_holds_on_other_numbers_and_machines(one, other):
    assert signed(OSError(one)) == signed(OSError(other), "b.py:7: g()")


def test_a_signature_leaves_out_the_tests_own_dtype_and_parameters():
    half = signed(TypeError("Float but found Half"), dtype="float16")
    assert half == signed(TypeError("Float but found Double"), dtype="float64")
    assert signed(TypeError("[CUDAHalfType [2]]"), dtype="float16") == signed(
        TypeError("[CUDAFloatType [2]]"), dtype="float32"
    )
    assert signed(KeyError("a"), test="t[a]") == signed(KeyError("b"), test="t[1-b]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It failed.\nTraceback:\n  File x.py\nKeyError: {}\n", "KeyError: {}"),
        (
            "Error(s) in loading:\n\n\t{} is missing\nmore",
            "OSError: Error(s) in loading: {} is missing",
        ),
        ("no {}\nHint: try again", "OSError: no {}"),
    ],
)
def test_a_signature_looks_past_a_line_that_only_announces_the_error(text, expected):
    for name in ("weight", "bias"):
        assert signed(OSError(text.format(name))) == expected.format(name)


def test_a_signature_names_what_a_wrapper_or_a_group_holds():
    wrapper = RuntimeError("step 3 failed")
    wrapper.__cause__ = OSError(2, "no file")
    assert signed(wrapper).endswith("step N failed, from FileNotFoundError: [Errno N] no file")
    assert signed(ExceptionGroup("many", [KeyError("a")])).endswith(", from KeyError: 'a'")


def test_an_assertion_in_a_helper_is_known_by_the_line_of_the_test_too():
    def near(a, b):
        assert a == b

    for first, caller in enumerate(("near(first, 1)", "near(2, 3)")):
        with pytest.raises(AssertionError) as caught:
            near(first, 1)
            near(2, 3)
        words = signature(finding_of(caught.value), {}, "t")
        assert words == f"AssertionError at `assert a == b` in `{caller}`"


def test_a_signature_tells_errors_apart_and_assertions_by_their_code():
    close = AssertionError("Tensor-likes are not close!")
    found = [
        *map(
            signed, (OSError("a"), OSError("b"), ValueError("a"), OSError("/d/a"), OSError("/d/b"))
        ),
        *(
            signed(e, f"a.py:1: {code}")
            for e in (close, AssertionError(), KeyError())
            for code in "fg"
        ),
    ]
    assert len(set(found)) == len(found)
    assert signed(close, "a.py:1: f") == signed(close, "a.py:20: f")
