"""report.html in a real browser."""

import itertools
import re

import pytest

from modtests_ci.records.finding import Finding
from modtests_ci.records.journal import Attempt
from modtests_ci.records.summary import ShardRun, TrackRecord
from modtests_ci.report import write_reports
from tests.modtests_ci.report.browser import NO_BROWSER, find_browser, launch, open_report
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    START,
    TRACEBACK,
    backend_in_the_making,
    green_with_omissions,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.skipif(not find_browser(), reason=NO_BROWSER)


@pytest.fixture(scope="module")
def browser():
    with launch() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser):
    return browser.new_page()


@pytest.fixture
def visit(page, tmp_path):
    """Opens a summary's report. It must raise nothing, break no policy and fetch nothing."""
    complaints = []
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "console": lambda message: complaints.append(message.text),
        "request": lambda r: r.is_navigation_request() or complaints.append(r.url),
    }

    def visit(summary, fragment=""):
        write_reports(summary, tmp_path)
        open_report(page, tmp_path / "report.html", fragment)
        return complaints

    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        page.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert complaints == []


def matches(page, text):
    expect(page.locator("#matches")).to_have_text(text)


def test_the_first_screen_answers_the_three_questions_even_without_scripts(browser, tmp_path):
    write_reports(matrix_summary(), tmp_path)
    with browser.new_page(java_script_enabled=False) as page:
        page.goto((tmp_path / "report.html").as_uri())
        for text in ["10 failures: Conv1d", "Likely: of 30", "modtests rerun", "real hardware"]:
            box = page.get_by_text(text).first.bounding_box()
            assert box["y"] + box["height"] < page.viewport_size["height"]


def test_from_backend_and_dtype_down_to_each_attempts_traceback(page, visit):
    visit(matrix_summary(25))
    page.locator("#grid").get_by_label("sim (simulated) bfloat16: 12 failed").click()
    assert page.locator("#heatmap tbody th").all_inner_texts()[:3] == ["Conv1d", "LSTM", "Layer0"]
    page.get_by_label("Conv1d grad: 2 failed").click()
    matches(page, "2 of 2,500")
    page.locator("#list a").first.click()
    expect(page.locator("#detail pre")).to_have_text([f"Conv1d{TRACEBACK}"] * 2)
    expect(page.locator("#detail code")).to_contain_text("[Conv1d-grad-sim-bfloat16-train]'")
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.go_back()
    matches(page, "250 of 2,500")


def test_search_filters_order_and_paging(page, visit):
    visit(matrix_summary())
    expect(page.locator("#list tbody tr").first).to_contain_text("failed")
    page.locator("#more-tests").click()
    expect(page.locator("#list tbody tr")).to_have_count(100)
    page.get_by_label("Search").fill("lstmassertion  EVAL")
    matches(page, "10 of 600")
    page.get_by_label("outcome", exact=True).select_option("failed")
    page.get_by_label("backend", exact=True).select_option("cpu")
    matches(page, "5 of 600")
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("history").select_option("new")
    matches(page, "10 of 600")
    page.get_by_role("link", name="The 20 tests").click()
    matches(page, "20 of 600")
    page.get_by_label("order").select_option("time")
    times = [int(t.split()[0]) for t in page.locator("#list td:last-child").all_inner_texts()]
    assert times == sorted(times, reverse=True) != sorted(times)


def test_a_link_opens_a_test_whose_details_lie_in_a_later_slice(page, visit):
    long = "E\n" + "frame\n" * 2_000 + "the end"
    tests = [result(f"t{n}") for n in range(4_100)]
    late = [result("late", "failed", backend="cuda"), result("late", "failed", message=long)]
    visit(summary_of(*tests, *late), "#test=late&on=cpu")
    assert page.locator("#detail pre").first.text_content() == long


def test_the_keyboard_alone_reaches_a_traceback_and_comes_back(page, visit):
    visit(matrix_summary())
    page.locator("#grid button").last.focus()
    for key in ["Tab", "ArrowDown", "ArrowUp", "ArrowUp", "ArrowRight", "ArrowLeft"]:
        page.keyboard.press(key)
    expect(page.get_by_label("LSTM grad: 20 failed")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("/")
    page.keyboard.type("sim-float32-eval")
    matches(page, "1 of 600")
    link = page.locator("#list a")
    for _ in range(page.locator("#filters :is(select, button):visible").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#detail pre").first).to_contain_text("return x * w")
    page.keyboard.press("Escape")
    expect(link).to_be_focused()


def test_outcomes_differ_by_sign_and_history_can_be_read_out(page, visit):
    visit(matrix_summary())
    signs = page.locator("#legend .mark").evaluate_all(
        "marks => marks.map(mark => getComputedStyle(mark, '::before').content)"
    )
    assert len(set(signs)) == 7
    strip = page.locator("#list .strip").first.get_attribute("aria-label")
    assert strip == "Recent runs, oldest first: " + ", ".join(["passed"] * 5 + ["failed"] * 3)


def test_the_theme_follows_the_system_until_it_is_switched_and_then_outlives_a_reload(page, visit):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    visit(summary_of(result("t")))
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.locator("#theme").click()
    assert brightness() > 200
    page.reload()
    page.locator("#status").wait_for(state="detached")
    assert brightness() > 200
    page.evaluate("localStorage.clear()")


def test_the_timeline_gives_a_replacement_worker_the_free_lane(page, visit):
    def ran(id, outcome, worker, start, seconds):
        attempt = Attempt(outcome, seconds, "", worker, started=START + start)
        return result(id, outcome, attempts=(attempt,))

    shards = (
        ShardRun("cpu-1", "cpu", "", "finished", 3, 10.0, START, 10.0, 2),
        ShardRun("cpu-2", "cpu", "", "absent", 0, 0.0),
    )
    tests = [
        ran("first", "failed", "gw0", 0, 4),
        ran("long", "passed", "gw1", 1, 9),
        ran("replacement", "passed", "gw2", 5, 5),
    ]
    visit(summary_of(*tests, shards=shards))
    expect(page.locator("#timeline")).to_contain_text("absent")
    chart = page.locator("#timeline svg").first
    box = chart.bounding_box()
    assert box["height"] == 2 * page.locator("#timeline svg").last.bounding_box()["height"]
    chart.click(position={"x": box["width"] * 0.75, "y": box["height"] * 0.25})
    expect(page.locator("#detail h2")).to_have_text("replacement")


def test_the_copy_button_selects_the_exact_command(page, visit):
    command = "modtests rerun --test 'a.py::t[" + "two  spaces " * 30 + "]'"
    visit(summary_of(result("t", "failed", command=command)))
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("getSelection().toString()") == command


@pytest.mark.parametrize("text", [" ".join(HOSTILE), "__proto__"], ids=["markup", "prototype"])
def test_hostile_text_stays_text(page, visit, text):
    visit(hostile_summary(text))
    page.locator("#heatmap button").click()
    matches(page, "7 of 7")
    page.locator("#topics a.code").first.click()
    expect(page.locator("#detail h2")).to_contain_text(text[:40])
    assert page.locator("img, b, a:not([href^='#'])").count() == 0
    assert page.evaluate("window.pwned") is None
    assert not set(page.locator("body").inner_text()) & set("\0\x1b\u202e")


def test_the_policy_stops_a_script_that_is_not_ours(page, visit):
    complaints = visit(summary_of(result("t")))
    with page.expect_console_message():
        page.evaluate("""() => {
            const script = document.createElement("script");
            script.textContent = "window.pwned = 1";
            document.body.append(script);
        }""")
    assert page.evaluate("window.pwned") is None
    assert "Content Security Policy" in complaints.pop()


def test_foreign_junit_gets_no_empty_matrix_or_timeline(page, visit):
    visit(summary_of(result("a", backend=""), result("b", "failed", backend="")))
    matches(page, "2 of 2")
    assert page.locator(":is(#matrix, #shards):visible").count() == 0
    page.locator("#list a").first.click()
    expect(page.locator("#detail h2")).to_have_text("b")


def test_an_empty_run(page, visit):
    visit(summary_of())
    expect(page.locator("h1")).to_have_text("Incomplete")
    assert page.locator(".panel:visible").count() == 0


def test_a_phone_needs_no_sideways_scrolling(page, visit):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(matrix_summary())
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_hundred_thousand_missing_tests_make_a_small_document(page, visit):
    visit(summary_of(*(result(f"t{n}", "missing") for n in range(100_000))))
    page.get_by_role("link", name="The 100,000 tests").click()
    matches(page, "100,000 of 100,000")
    assert page.locator("*").count() < 2_000


def test_a_heat_map_cells_filters_give_way_to_the_next_choice(page, visit):
    visit(matrix_summary())
    page.get_by_label("Linear forward: ").click()
    matches(page, "20 of 600")
    page.locator("#grid").get_by_label("sim (simulated) bfloat16: 12 failed").click()
    matches(page, "60 of 600")
    expect(page.locator("#list tbody tr").first).to_contain_text("failed")
    page.get_by_label("Linear forward: ").click()
    page.get_by_label("Search").fill("lstm-grad")
    matches(page, "20 of 600")
    expect(page.get_by_label("module", exact=True)).to_have_value("")


def test_a_filter_from_a_menu_stays_and_says_what_it_hides(page, visit):
    visit(matrix_summary())
    page.get_by_label("outcome", exact=True).select_option("passed")
    page.get_by_label("Search").fill("lstm-grad")
    expect(page.locator("#elsewhere")).to_contain_text("The filters hide 20 of the matches.")
    matches(page, "0 of 600")
    page.get_by_role("button", name="Search all tests").click()
    matches(page, "20 of 600")


def test_a_lost_shard_shows_on_the_first_screen_and_in_the_table(page, visit):
    def outcome_of(number, backend, axes):
        return "missing" if number % 2 else "failed" if axes["module"] == "LSTM" else "passed"

    lost = ShardRun("cpu-2", "cpu", "", "absent", 150, 0.0)
    visit(summary_of(*matrix_summary(6, outcome_of).tests, shards=(lost,)))
    expect(page.locator("header").get_by_text("Shard cpu-2 did not finish")).to_be_in_viewport()
    expect(page.locator("#grid").get_by_label("cpu float32")).to_have_text("5 of 60 30 missing")


@pytest.mark.parametrize("same_tab", [False, True])
def test_the_address_of_a_cell_opens_at_its_tests_with_the_cell_marked(
    page, visit, tmp_path, same_tab
):
    tests = [result(f"t{n}", axes={"module": f"M{n}", "check": "grad"}) for n in range(250)]
    fragment = "#module=M249&check=grad"
    visit(summary_of(*tests), "" if same_tab else fragment)
    if same_tab:
        page.goto(page.url + fragment)
    matches(page, "1 of 250")
    expect(page.locator("#list a")).to_be_in_viewport()
    cell = page.locator("#heatmap [aria-current]")
    expect(cell).to_have_attribute("aria-label", "M249 grad: 1 passed")
    page.locator("#map").evaluate("map => map.scrollIntoView()")
    expect(cell).to_be_in_viewport()


def test_each_standing_has_a_badge_and_a_known_flaky_pass_its_history(page, visit):
    flaky = TrackRecord("known-flaky", "", 4, 1, (0.05, 0.7), "pkpp")
    visit(
        summary_of(
            result("a", "failed", track_record=TrackRecord("new", recent="pF")),
            result("b", "failed", track_record=TrackRecord("already-failing", recent="FF")),
            result("c", track_record=flaky),
        )
    )
    badges = page.locator("#list :is(.new, .known)")
    expect(badges).to_have_text(["new", "already failing", "known flaky"])
    expect(page.locator("#list .strip")).to_have_count(3)
    page.locator("#list a").last.click()
    expect(page.locator("#detail dl")).to_contain_text("known to be flaky, in 1 of 4 runs")


def test_search_reads_whole_messages_and_enter_opens_the_first_match(page, visit):
    long = f"ValueError: {'x' * 300} needle\n{'frame ' * 500}haystack"
    visit(
        summary_of(*(result(f"t{n}") for n in range(2_100)), result("it", "failed", message=long))
    )
    page.get_by_label("Search").fill("needle haystack")
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text("it")
    matches(page, "1 of 2,101")


def test_back_works_at_once_after_escape(page, visit):
    visit(matrix_summary())
    page.get_by_label("LSTM grad: 20 failed").click()
    page.locator("#list a").first.click()
    expect(page.locator("#detail")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("test="))
    matches(page, "20 of 600")
    page.go_back()
    matches(page, "600 of 600")


def test_escape_from_a_linked_test_stays_on_the_page(page, visit):
    visit(summary_of(result("t")), "#test=t&on=cpu")
    expect(page.locator("#detail")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile(r"report.html#?$"))


@pytest.mark.parametrize("width", [320, 390, 600])
def test_the_timelines_labels_keep_apart_on_a_phone(page, visit, width):
    page.set_viewport_size({"width": width, "height": 800})
    shard = ShardRun("cpu-1", "cpu", "py3.12-torch2.11", "finished", 1, 1.0, START, 3_500.0, 1)
    visit(summary_of(result("t"), shards=(shard,)))
    boxes = [each.bounding_box() for each in page.locator(".axis span:visible").all()]
    assert len(boxes) > 1 and len({box["height"] for box in boxes}) == 1
    assert all(a["x"] + a["width"] + 4 < b["x"] for a, b in itertools.pairwise(boxes))


def test_an_advisory_marks_its_cell_and_each_omission_is_in_the_detail(page, visit, tmp_path):
    visit(green_with_omissions(tmp_path / "run"))
    expect(page.get_by_label("Net purity: 2 advisory")).to_have_attribute(
        "data-outcome", "advisory"
    )
    page.get_by_role("link", name="1 advisory in 2 cells").click()
    matches(page, "2 of 9")
    page.get_by_role("link", name="3 tests").click()
    matches(page, "3 of 9")
    expect(page.locator("#list p")).to_have_text(["CUDA not available"] * 3)
    page.get_by_role("button", name="Clear").click()
    for test, words in (
        ("purity-eval", "Advisory.*It writes into its input.\nWork on a copy."),
        ("forward-eval", "ticketT-41.*Not checked.*its output is an integer"),
        ("grad-eval", "Miss excused.*a rounding step"),
    ):
        page.locator("#list").get_by_role("link", name=test).click()
        expect(page.locator("#detail")).to_contain_text(re.compile(words))
        page.keyboard.press("Escape")
        expect(page).not_to_have_url(re.compile("test="))


def test_a_failures_script_can_be_copied(page, visit):
    script = "import torch\n\nif 1 < 2:\n    print('</script>')"
    failure = Attempt("failed", 1.0, "It differs.", findings=(Finding("failure", script=script),))
    visit(summary_of(result("t", "failed", attempts=(failure,))), "#test=t&on=cpu")
    page.locator("#detail .script").get_by_role("button", name="Copy").click()
    assert page.evaluate("getSelection().toString()") == script


def test_an_advisory_and_the_filters_get_from_a_real_run_to_the_page(page, project):
    project.write("pyproject.toml", '[tool.modtests]\nbackend = ["cpu", "sim"]')
    project.write(
        "test_net.py",
        """
        import modtests, torch

        class Net(torch.nn.Module):
            def forward(self, x):
                return x.float()

        test_net = modtests.suite(modtests.Case(Net, inputs=[(2, 3)]))
        """,
    )
    filters = ("--check", "forward", "--dtype", "float64")
    output = project.modtests("run", "--backend=cpu", "--workers=1", *filters)
    (advisory,) = project.summary()["advisories"]
    for words in ("1 advisory in", advisory["cause"], "--check forward", "of this run: sim."):
        assert words in output
    open_report(page, project.path / "test-results/report.html")
    expect(page.locator("header")).to_contain_text("--check forward and --dtype float64")
    page.locator("#heatmap [data-outcome=advisory]").click()
    page.locator("#list a").first.click()
    expect(page.locator("#detail pre").first).to_contain_text("float32")


def test_from_a_missing_operator_or_the_support_table_to_its_cells(page, visit, tmp_path):
    visit(backend_in_the_making(tmp_path / "run", HOSTILE[0]))
    backends = page.locator("#backends")
    backends.get_by_role("row", name="aten::conv").get_by_role("link").click()
    matches(page, "8 of 20")
    expect(page.locator("#list").get_by_text("missing operator")).to_have_count(8)
    backends.get_by_text("Module × dtype").click()
    expect(backends.get_by_role("cell", name=HOSTILE[0], exact=True)).to_be_visible()
    backends.get_by_role("row", name="GRU 2 blocked").get_by_text("2 blocked").click()
    matches(page, "2 of 20")
    page.locator("#list a").first.click()
    expect(page.locator("#detail dl")).to_contain_text("missing operatoraten::gru")
