"""What an attempt keeps beside its message."""

from tests.modtests_ci.run.helpers import results, suite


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
    assert got["test_subtest"] == [raised]
    assert got["test_fails"][0]["line"].endswith('pytest.fail("by hand")')
    assert "SIGABRT" in got["test_crashes"][0]["symptom"]
    assert got["test_crashes"][0]["line"].endswith("os.abort()")
    assert "XPASS" in got["test_strict"][0]["symptom"]
    assert got["test_cell"] == [{"kind": "advisory", "symptom": "slow"}]
    assert got["test_failing_cell"] == [{"kind": "failure", "symptom": "wrong"}]
    assert got["test_passes"] is None
