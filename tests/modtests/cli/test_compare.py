import json

SUITE = """
    import importlib, os, time
    import pytest

    STAGE = os.environ["STAGE"]

    @pytest.fixture(scope="session")
    def model():
        time.sleep(0.3 * (STAGE == "new"))

    def test_first(): pass
    def test_shares(model): pass
    def test_imports():
        if STAGE == "new":
            for number in range(60):
                importlib.import_module(f"library{number}")
    def test_breaks(): assert STAGE == "old"
"""


def test_two_real_runs_differ_as_the_second_summary_says(project):
    project.write("test_net.py", SUITE)
    skipping = "import os, pytest\nif os.environ['STAGE'] == 'new': pytest.importorskip('absent')"
    project.write("test_export.py", f"{skipping}\ndef test_onnx(): pass")
    for number in range(60):
        project.write(f"library{number}.py", "")
    for stage, status in (("old", 0), ("new", 1)):
        options = "--out", stage, "--workers=1", "--retries=0", "--commit", stage
        output = project.modtests("run", *options, env={"STAGE": stage}, exit=status)
    assert "Against the default branch (commit old): 1 broken, 1 newly skipped" in output
    found = json.loads(project.modtests("compare", "old", "new", "--json", exit=1))
    assert (found["broken"], found["gone"]) == (["test_net.py::test_breaks"], [])
    assert found["newly_skipped"] == ["test_export.py::test_onnx"]
    (changes,) = project.summary("new")["changes"]
    assert found == {kind: [each["id"] for each in changes[kind]] for kind in found}
    last = {t["id"].partition("::")[2]: t["attempts"][-1] for t in project.summary("new")["tests"]}
    assert [name for name, attempt in last.items() if attempt.get("imported")] == ["test_imports"]
    assert last["test_shares"]["shared_seconds"] >= 0.3
