"""A run as HTML, Markdown and JUnit, read as a browser, a forge and CI would."""

import pytest
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from browsing import HOSTILE, WORK, scenario, toml


@pytest.fixture
def report(tmp_path, shell, origin):
    upstream = f"http://127.0.0.1:{origin().server_port}"
    (tmp_path / "policy.toml").write_text(f"{WORK}proxy = {{ name = 'up', upstream = '{upstream}' }}")

    def run(content, form, *more):
        (tmp_path / "s.toml").write_text(toml(content))
        return shell("brownout", "run", "s.toml", "--policy", "policy.toml", "--format", form, *more)

    return run


def opened(browse, file, done):
    file.write_text(done.stdout)
    return browse(file.as_uri())


def test_a_failed_run_with_markup_in_its_names_reads_the_same_in_each_format(report, browse, shell, tmp_path):
    objective = {"p99_ms": 400, "window": "300ms", "min_requests": 10}
    content = scenario(HOSTILE, "800ms", "5s", objective=objective, check={"name": HOSTILE, "proxy": "up"})
    done = report(content, "HTML", "--change", HOSTILE)
    assert done.returncode == 1, done.stderr
    page = opened(browse, tmp_path / "report.html", done)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"FAIL{HOSTILE}")
    expect(page.get_by_role("cell", name=HOSTILE)).to_be_visible()
    expect(page.locator(".key li")).to_contain_text(
        ["latency 800ms", "objective", "breach at", "recovered at"]
    )
    assert (page.locator("canvas").count(), page.locator("img").count()) == (3, 0)
    run = page.locator("#charts").evaluate("place => JSON.parse(place.dataset.run)")

    def shown(form):
        return shell("brownout", "runs", "show", run["id"], "--format", form).stdout

    tokens = MarkdownIt().enable("table").parse(shown("markdown"))
    cells = [token.children for token in tokens if token.type == "inline"]
    texts = [
        "".join(part.content for part in cell if part.type == "text").replace("\u2060", "") for cell in cells
    ]
    assert texts[0] == f"Brownout: {HOSTILE} FAIL" and HOSTILE in texts
    assert {part.content for cell in cells for part in cell if part.type == "html_inline"} == {
        "<sub>",
        "</sub>",
    }

    (suite,) = JUnitXml.fromstring(shown("junit").encode())
    assert (suite.name, suite.tests, suite.failures) == (HOSTILE, 2, 1)
    assert [(case.name, [type(result) for result in case.result]) for case in suite] == [
        ("verdict", [Failure]),
        (f"check: {HOSTILE}", []),
    ]
    assert next(iter(suite)).result[0].message == run["reason"]


def test_a_report_is_all_of_stdout_and_a_refused_run_has_one_too(report):
    done = report(
        {"name": "odd \uffff", "fault": scenario()["fault"], "check": {"proxy": "up"}},
        "junit",
        "--",
        "echo",
        "hi",
    )
    (suite,) = JUnitXml.fromstring(done.stdout.encode())
    assert suite.name == "odd \ufffd" and "hi\n" in done.stderr
    done = report(scenario(delay="1m"), "junit")
    ((case,),) = JUnitXml.fromstring(done.stdout.encode())
    assert (
        done.returncode == 2 and isinstance(case.result[0], Error) and "max_latency" in case.result[0].message
    )
    done = report(scenario(), "html", "--repeat", "2")
    assert (done.returncode, done.stdout) == (2, "") and "runs show" in done.stderr


def test_a_capacity_run_draws_its_sweep_and_its_knee(report, browse, tmp_path):
    content = {
        "load": {"proxy": "up", "rate": 20},
        "capacity": {"max_rate": 40, "rest": "100ms"},
        "objective": {"success_rate": 0.5, "min_requests": 10, "window": "1s"},
    }
    done = report(content, "html")
    assert done.returncode == 0, done.stderr
    sweep = opened(browse, tmp_path / "report.html", done).locator("section", has_text="The sweep")
    expect(sweep.locator(".key")).to_contain_text("the knee: holds at 40/s")
    assert sweep.locator("canvas").count() == 2
