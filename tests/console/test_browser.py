import pytest
from playwright.sync_api import expect, sync_playwright

import flowwarden
from tests.support import renderers, traffic
from tests.support.processes import watching

pytestmark = pytest.mark.xdist_group("browser")
GUESSER = "203.0.113.8"


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, client):
    """Any request to another host, broken policy or script error fails the test."""
    page, faults = browser.new_page(), []
    page.on(
        "request", lambda request: request.url.startswith((str(client.base_url), "file:")) or faults.append(request.url)
    )
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.goto(client.link)
    yield page
    page.close()
    assert faults == []


def press(page, text):
    """By keyboard alone: tab to what begins with the text, and press Enter."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate(
            "text => document.activeElement != document.body && document.activeElement.textContent.startsWith(text)",
            text,
        ):
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    pytest.fail(f"the keyboard does not reach {text!r}")


def test_from_the_overview_to_a_finding_to_a_block_and_back_by_keyboard(page, client):
    press(page, f"{GUESSER} made 40 short sessions")
    expect(page.locator("main")).to_contain_text("T1110.001")
    press(page, "Block")
    assert [block["address"] for block in client.get("/v1/blocks").json()] == [GUESSER]
    press(page, "Response")
    press(page, "Unblock")
    assert client.get("/v1/blocks").json() == []
    expect(page.locator("main")).to_contain_text(f"unblock {GUESSER}")


def test_filters_live_in_the_url_and_a_campaign_opens(page):
    press(page, "Findings")
    page.get_by_label("Kind").select_option("brute_force")
    press(page, "Apply")
    page.reload()
    expect(page.locator(".findings li")).to_have_count(1)
    press(page, "campaign of 2")
    expect(page.locator(".findings li")).to_have_count(2)


def test_a_dismissal_changes_what_is_learned(page, client, folder, tmp_path):
    def exported():
        with page.expect_download() as download:
            page.goto(f"{client.base_url}/findings")
            page.get_by_text("Export verdicts").click()
        download.value.save_as(tmp_path / "verdicts.jsonl")
        return flowwarden.train(folder / "vpc.log", labels=tmp_path / "verdicts.jsonl", method="decision-tree").classes

    assert "botnet" in exported()
    press(page, "10.0.0.9 called")
    press(page, "Dismiss")
    assert "botnet" not in exported()
    expect(page.locator("main")).not_to_contain_text("10.0.0.9 called")


def test_a_suppression_hides_until_it_is_removed_and_markup_stays_text(page, client):
    press(page, "203.0.113.9 flooded")
    page.get_by_label("Reason").fill("<b>load test</b>")
    press(page, "Suppress")
    expect(page.locator("dl")).to_contain_text("<img/src=x")
    assert client.get("/v1/findings?kind=flood").json()["total"] == 0
    press(page, "Response")
    expect(page.locator("main")).to_contain_text("<b>load test</b>")
    press(page, "Remove")
    assert client.get("/v1/findings?kind=flood").json()["total"] == 1


def test_the_overview_follows_watch(page, folder):
    (folder / "more.log").write_bytes(renderers.zeek(traffic.guessing("198.51.100.222", sessions=99)))
    flowwarden.watch(folder / "more.log", folder, once=True)
    expect(page.locator("#attackers")).to_contain_text("198.51.100.222", timeout=15_000)


@pytest.mark.parametrize("path", ["/", "/findings", "/hosts/10.0.0.5", "/hosts/203.0.113.8", "/response"])
def test_no_page_is_wider_than_a_phone(page, client, path):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.goto(f"{client.base_url}{path}").ok and page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_report_stands_alone_and_has_the_same_views(page, folder):
    page.goto((folder / "report.html").as_uri())
    page.get_by_role("link", name="Findings", exact=True).click()
    page.get_by_label("Search").fill("flooded")
    expect(page.locator("#findings li:visible")).to_have_count(1)
    page.locator("#findings li:visible a").click()
    expect(page.locator("article:visible")).to_contain_text("<img/src=x")
    page.locator("article:visible dd a", has_text="10.0.0.5").click()
    expect(page.locator("article:visible")).to_contain_text("Services that answered")
    assert page.locator("img, form").count() == 0


def test_markup_stays_text_in_the_terminal_and_in_csv(folder, client, command):
    assert "\x1b" not in command("detect", folder / "vpc.log", "--all").out
    command("flows", folder / "vpc.log", "-o", folder / "flows.csv")
    assert f",'{client.markup}" in (folder / "flows.csv").read_text()


def test_enter_in_the_comment_box_only_comments(page, client):
    press(page, "10.0.0.9 tried")
    page.get_by_label("Comment").fill("asked its owner")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#history")).to_contain_text("commented asked its owner")
    assert client.get("/v1/findings?kind=host_sweep").json()["findings"][0]["verdict"] is None


def test_a_stopped_watch_is_the_first_thing_on_the_overview(page, client, folder):
    (folder / "idle").mkdir()
    with watching(folder / "idle", folder):
        pass
    expect(page.locator("#problems")).to_contain_text("watch has stopped", timeout=15_000)
    assert client.get("/health").json()["sensor_healthy"] is False
