"""What an attempt keeps beside its message."""

import sys

import pytest

from tests.modtests_ci.run.helpers import log, results, suite, traces


def test_a_failure_carries_its_finding_as_fields(project):
    project.write("library.py", "def load():\n    raise KeyError('weights') from OSError(2, 'no')")
    suite(
        project,
        """
        import library
        from modtests_ci.plugin.findings import FINDINGS
        from modtests_ci.records.finding import Finding

        def test_raises(): library.load()
        def test_fails(): pytest.fail("by hand")
        def test_crashes(): os.abort()

        @pytest.mark.xfail(strict=True)
        def test_strict(): pass

        def test_subtest(subtests):
            with subtests.test():
                library.load()

        def test_cell(request):
            request.node.stash[FINDINGS] = (Finding("advisory", "slow"),)

        def test_failing_cell(request):
            request.node.stash[FINDINGS] = (Finding("failure", "wrong"),)
            assert 0

        def test_passes(): pass
        """,
    )
    project.modtests("run", "--retries", 0, exit=1)
    got = {name: test["attempts"][0].get("findings") for name, test in results(project).items()}
    (raised,) = got["test_raises"]
    assert [each["types"][0] for each in raised["raised"]] == ["KeyError", "FileNotFoundError"]
    assert raised["line"].startswith("library.py:2: raise KeyError")
    assert raised["caller"] == "def test_raises(): library.load()"
    assert got["test_subtest"] == [raised | {"caller": "library.load()"}]
    assert got["test_fails"][0]["line"].endswith('pytest.fail("by hand")')
    assert "SIGABRT" in got["test_crashes"][0]["symptom"]
    assert got["test_crashes"][0]["line"].endswith("os.abort()")
    assert "XPASS" in got["test_strict"][0]["symptom"]
    assert got["test_cell"] == [{"kind": "advisory", "symptom": "slow"}]
    assert got["test_failing_cell"] == [{"kind": "failure", "symptom": "wrong"}]
    assert got["test_passes"] is None


def test_properties_reach_the_summary_and_junit(project):
    suite(
        project,
        """
        import fractions

        def test_it(record_property, record_testsuite_property):
            record_property("loss", fractions.Fraction(1, 4))
            record_testsuite_property("rig", 7)
        """,
    )
    project.modtests("run")
    assert results(project)["test_it"]["attempts"][0]["properties"] == [["loss", "1/4"]]
    junit = (project.path / "test-results/junit.xml").read_text()
    assert '<property name="loss" value="1/4"/>' in junit
    assert '<property name="rig" value="7"/>' in junit


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
def test_100_mb_of_output_reach_neither_memory_nor_the_log(project):
    suite(
        project,
        """
        import resource

        def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000

        def test_it(request):
            trace(peak())
            request.session.addfinalizer(lambda: trace(peak()))
            print("first words")
            for _ in range(1000):
                print("x" * 100_000)
            print("last words")
            raise ValueError("y" * 1_000_000)
        """,
    )
    project.modtests("run", "--retries", 0, exit=1)
    (before,), (after,) = traces(project)
    assert int(after) - int(before) < 50
    message = results(project)["test_it"]["attempts"][0]["message"]
    assert "first words" in message and "last words" in message
    assert len(log(project)) < 500_000
