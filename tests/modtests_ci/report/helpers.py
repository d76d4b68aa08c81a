"""Summaries to render, most built by hand so that the views are tested apart from the merge."""

import itertools
import re
from collections import Counter, defaultdict
from shlex import quote

from modtests_ci.merge import merge
from modtests_ci.records.finding import Finding, raised_from
from modtests_ci.records.journal import Attempt, Device, Environment, Explanation
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import (
    Counts,
    Error,
    Group,
    Note,
    Result,
    ShardRun,
    Summary,
    TrackRecord,
)
from tests.modtests_ci.merge.helpers import attempt, make_plan, write_run

START = 1_800_000_000.0
TRACEBACK = 'AssertionError: off by 0.31\n  File "conv.py", line 7, in forward\n    return x * w'

HOSTILE = [
    "</script><script>window.pwned = 1</script><!--",
    '"><img src=x onerror="window.pwned = 1">',
    "a | b \\| `c` ``` **d** [e](http://example.invalid) <b>f</b> &amp; $g$ :smile: ~~h~~",
    "::error::boo",
    "x\n  ::stop-commands::token\r::warning::boo",
    "x ##[error]boo ##vso[task.complete]",
    "\x1b[31m\x1b]0;title\x07\x00\x08\x9b\u202e\ufffe",
    "[bold red]x[/] [/nothing] {{ 7 * 7 }} ]]> %0A",
    "# 1. - naïve 日本語 😀",
    "__proto__",
]

_ATTEMPTS = {
    "passed": ["passed"],
    "failed": ["failed", "failed"],
    "flaky": ["failed", "passed"],
    "skipped": ["skipped"],
    "xfailed": ["xfailed"],
    "quarantined": ["failed"],
    "missing": [],
}


def assert_inert(log):
    """By the rules of GitHub's runner, and of a terminal."""
    assert all(character.isprintable() or character in "\n\t" for character in log)
    assert not re.search(r"^\s*::|##(vso)?\[", log, re.MULTILINE)


def result(id, outcome="passed", *, message=TRACEBACK, backend="cpu", **fields):
    attempts = tuple(
        Attempt(each, 0.25, "" if each == "passed" else message) for each in _ATTEMPTS[outcome]
    )
    defaults = {
        "variant": "",
        "shard": backend and f"{backend}-1",
        "axes": {},
        "attempts": attempts,
    }
    return Result(id=id, backend=backend, outcome=outcome, **defaults | fields)


def summary_of(*tests, **fields):
    counts = Counts(total=len(tests), **Counter(test.outcome for test in tests))
    causes = defaultdict(list)
    for index, test in enumerate(tests):
        if test.outcome == "failed":
            causes[test.attempts[-1].headline].append(index)
    groups = tuple(
        Group(
            f"{len(members)} failures: {cause.partition(':')[0]}",
            tuple(tests[i].id for i in members),
            cause,
            tuple(
                sorted(members, key=lambda i: getattr(tests[i].track_record, "status", "") != "new")
            ),
        )
        for cause, members in sorted(causes.items(), key=lambda item: -len(item[1]))
    )
    verdict = (
        "failed" if counts.failed else "incomplete" if counts.missing or not tests else "passed"
    )
    defaults = {"verdict": verdict, "groups": groups, "errors": ()}
    return Summary(format=1, counts=counts, tests=tests, **defaults | fields)


def hostile_summary(text):
    """A run with `text` in every place where a user's words can stand."""
    axes = dict.fromkeys(["module", "check", "dtype", text], text)
    shared = {"message": f"{text}\n{text}", "backend": text, "variant": text, "axes": axes}
    tests = [
        result(
            f"{text} {outcome}",
            outcome,
            reason=text,
            command=f"modtests rerun --test {quote(text)}",
            track_record=TrackRecord("already-failing", since=text, recent="pF"),
            explanation=Explanation("order", polluter=text, evidence=text),
            **shared,
        )
        for outcome in _ATTEMPTS
    ]
    card = Device(text, text, text, text, text)
    machine = Environment(text, "", text, (text,), accelerators=(card,), libraries={text: text})
    return summary_of(
        *tests,
        errors=(Error(text, f"{text}\n{text}"), Error("", text)),
        notes=(Note(text, text),),
        shards=(ShardRun(text, text, text, "finished", 7, 1.0, START, 2.0, 1, 1, machine),),
        scope=text,
        revision=Revision(commit=text, branch=text),
    )


def matrix_summary(modules=6, outcome_of=None):
    """100 cells a module on 2 backends, each of 2 shards with 2 workers.

    Unless `outcome_of(number, backend, axes)` says otherwise, one module has a new fault in
    bfloat16 on sim, another has an old one, and a few cells have each of the other outcomes.
    """
    names = ["Conv1d", "Linear", "LSTM", *(f"Layer{n}" for n in range(modules))][:modules]
    cells = itertools.product(
        ["cpu", "sim"],
        names,
        ["forward", "grad", "layout", "pickle", "state_dict"],
        ["bfloat16", "complex64", "float16", "float32", "float64"],
        ["train", "eval"],
    )
    clocks = defaultdict(lambda: START)
    tests = []
    for number, (backend, module, check, dtype, mode) in enumerate(cells):
        axes = {"module": module, "check": check, "device": backend, "dtype": dtype, "mode": mode}
        outcome = (outcome_of or _planted)(number, backend, axes)
        id = f"modtests/suites/test_modules.py::test_module[{'-'.join(axes.values())}]"
        shard, worker = f"{backend}-{number % 2 + 1}", f"gw{number // 2 % 2}"
        attempts = []
        for each in _ATTEMPTS[outcome]:
            seconds = 0.01 + number * 7919 % 101 / 1000
            message = "" if each == "passed" else f"{module}{TRACEBACK}"
            attempts.append(
                Attempt(each, seconds, message, worker, "ci", "", clocks[shard, worker])
            )
            clocks[shard, worker] += seconds
        extras = _extras(id, outcome, module)
        tests.append(Result(id, backend, "", shard, outcome, axes, tuple(attempts), **extras))
    sizes = Counter(test.shard for test in tests)
    shards = tuple(
        ShardRun(id, id[:3], "", "finished", size, 5.0, START, clocks[id, "gw0"] - START, 2)
        for id, size in sizes.items()
    )
    return summary_of(*tests, shards=shards, revision=Revision("0123456789abcdef"), seed=0)


def _planted(number, backend, axes):
    if (backend, axes["module"], axes["dtype"]) == ("sim", "Conv1d", "bfloat16"):
        return "failed"
    if (axes["module"], axes["check"]) == ("LSTM", "grad"):
        return "failed"
    rare = {57: "flaky", 63: "quarantined", 71: "xfailed", 83: "missing"}
    return rare.get(number, "skipped" if number % 47 == 46 else "passed")


def _extras(id, outcome, module):
    if outcome == "missing":
        return {"reason": "the shard was cut off"}
    if outcome not in ("failed", "flaky", "quarantined"):
        return {}
    past = TrackRecord("new", runs=8, recent="pppppppp")
    if module == "LSTM":
        past = TrackRecord("already-failing", "fedcba9876543210", 8, recent="pppppFFF")
    if outcome != "failed":
        past = TrackRecord("known-flaky", "", 8, 2, (0.07, 0.59), "ppkpp-kp")
    reason = "races on the first allocation" if outcome == "quarantined" else ""
    return {"command": f"modtests rerun --test '{id}'", "track_record": past, "reason": reason}


def green_with_omissions(folder):
    """A real merge of a run that passed, and left out something of each kind."""

    def passed(check, kind, symptom, **fields):
        finding = Finding(kind, symptom, check=check, case="Net(4) on (2, 4)", **fields)
        return [attempt("p", findings=(finding,), properties=(("ticket", "T-41"),))]

    advice = {"cure": "Work on a copy.", "script": "import torch\n\nprint('shown')\n"}
    results = {
        "purity-train": passed("purity", "advisory", "It writes into its input.", **advice),
        "purity-eval": passed("purity", "advisory", "It writes into its input.", **advice),
        "forward-eval": passed("forward", "unchecked", "its output is an integer"),
        "grad-eval": passed("grad", "excused", "a rounding step has no gradient"),
        "copies-eval": "p",
        **{f"parity-{n}": [attempt("s", "CUDA not available")] for n in range(3)},
        "compile-eval": [attempt("s", "")],
    }
    axes = {test: {"module": "Net", "check": test.partition("-")[0]} for test in results}
    plan = make_plan({"cpu-1": results}, axes, filters=("-k net",), untested_backends=("cuda",))
    return merge([write_run(folder, plan, results)])


def backend_in_the_making(folder, name="Conv2d"):
    """A real merge: one missing operator fails two modules, and the baseline covers another."""

    def lacks(operator, module, kind="failure", **fields):
        error = NotImplementedError(
            f"Could not run '{operator}' with arguments from the 'X' backend"
        )
        return Finding(kind, "", raised_from(error), f"{module}.py:1: f()", check="any", **fields)

    axes, results = {}, {}
    modules = ("Conv1d", name, "GRU", "Linear", "ReLU")
    for module, dtype, check in itertools.product(modules, ("float16", "float32"), ("a", "b")):
        test = f"{module}-{dtype}-{check}"
        axes[test] = {"module": module, "dtype": dtype, "check": check}
        if module in modules[:2]:
            results[test] = [attempt("F", findings=(lacks("aten::conv", module),))]
        elif (module, dtype) == ("GRU", "float16"):
            known = lacks("aten::gru", module, "known", reason="soon", known_from="baseline")
            results[test] = [attempt("x", "soon", findings=(known,))]
    plan = make_plan({"npu-1": axes}, axes)
    return merge([write_run(folder, plan, results | {"Linear-float32-a": "F"})])
