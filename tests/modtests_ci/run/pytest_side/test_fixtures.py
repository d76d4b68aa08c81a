"""A fixture that serves many tests belongs to none of them."""

import pytest

from tests.modtests_ci.run.helpers import counts, messages, suite, traces

SCOPES = ("class", "module", "package", "session")


def test_a_failed_teardown_names_its_fixture_and_no_retry_clears_it(project):
    fixture = """
        @pytest.fixture(scope="{0}", autouse=True)
        def {0}_check():
            yield
            assert not leaked, "left open"
    """
    project.write("package/__init__.py", "")
    suite(
        project,
        "".join(map(fixture.format, SCOPES))
        + """
        leaked = []

        @pytest.fixture(scope="session", params=[1, 2])
        def switched(request):
            yield
            assert request.param == 2

        class TestIt:
            def test_leaks(self, request):
                leaked.append(1)
                request.session.addfinalizer(lambda: 1 / 0)

            def test_switches(self, switched): pass

            @pytest.mark.xfail(reason="covers no fixture of others")
            def test_last(self): assert 0
        """,
        "package/test_it.py",
    )
    project.modtests("run", "--workers", 1, exit=1)
    assert counts(project) == {"passed": 3, "xfailed": 1}
    for name in [f"{scope} fixture '{scope}_check'" for scope in SCOPES]:
        assert name in messages(project, "errors")
    assert "'switched' failed in teardown" in messages(project, "errors")
    assert "finalizer of the session failed" in messages(project, "errors")


@pytest.mark.parametrize("fate", ["os._exit(3)", "pytest.exit('bye')"])
def test_a_teardown_that_ends_its_worker_is_not_retried_away(project, fate):
    suite(
        project,
        f"""
        @pytest.fixture(scope="module", autouse=True)
        def handles():
            yield (left := [])
            left and {fate}

        def test_leaks(handles): handles.append(1)
        def test_clean(): pass
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    assert counts(project) == {"passed": 2}
    assert "module fixture 'handles'" in messages(project, "errors")


@pytest.mark.parametrize("cleaning", ["left.clear()", "left and in_a_thread(lambda: 1 / 0)"])
def test_a_warning_that_is_an_error_in_a_teardown_is_not_retried_away(project, cleaning):
    suite(
        project,
        f"""
        import threading

        class Handle:
            def __del__(self): raise ResourceWarning("unclosed")

        def in_a_thread(work):
            (thread := threading.Thread(target=work)).start()
            thread.join()

        @pytest.fixture(scope="package", autouse=True)
        def handles():
            yield (left := [])
            {cleaning}

        def test_leaks(handles): handles.append(Handle() if "clear" in {cleaning!r} else 1)
        def test_clean(): pass
        """,
    )
    project.modtests("run", "--workers", 1, "--", "-W", "error", exit=1)
    assert counts(project) == {"passed": 2}
    assert "The package fixture 'handles' failed in teardown" in messages(project, "errors")


def test_it_draws_one_number_in_every_shard_order_and_attempt(project):
    suite(
        project,
        """
        import random

        AT_IMPORT = random.random()

        @pytest.fixture(scope="session")
        def early(): return random.random() + AT_IMPORT

        @pytest.fixture(scope="module")
        def drawn(early): return early, random.random()

        @pytest.mark.parametrize("n", range(4))
        def test_it(drawn, n):
            trace(*drawn, n, random.random())
            assert n < 3
        """,
    )
    project.modtests("run", "--shards", 2, "--workers", 1, "--retries", 1, exit=1)
    project.modtests("rerun", "--failed", exit=1)
    seen = traces(project)
    assert len(seen) == 6
    ((early, drawn),) = {tuple(words[:2]) for words in seen}
    assert early != drawn
    assert len({tuple(words[2:]) for words in seen}) == 4
