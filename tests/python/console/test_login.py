"""Logging in and out, and what each role is offered."""

from drivers.broker import VIEWER
from playwright.sync_api import expect


def test_a_viewer_logs_in_where_the_link_led_and_is_offered_nothing_that_would_be_refused(visitor, connect):
    connect().send("/queue/watched", "a secret")
    statuses: set[int] = set()
    visitor.page.on("response", lambda answer: statuses.add(answer.status))
    visitor.open("queues", "watched")
    visitor.log_in(VIEWER[0], "wrong")
    expect(visitor.page.get_by_role("alert")).to_contain_text("password")
    visitor.log_in(*VIEWER)

    visitor.shows("watched", "Not moving")
    expect(visitor.main.get_by_role("button")).to_have_text(["Consumers", "Bindings", "History"])
    expect(visitor.page.get_by_role("search")).to_have_count(0)
    expect(visitor.page.get_by_role("link", name="Dead letters")).to_have_count(0)
    for page, word in [("network", "to-hub"), ("queues", "watched"), ("", "in sync"), ("messages", "For admins")]:
        visitor.open(page)
        visitor.shows(word)
        expect(visitor.main.locator(".button:not(.pager *)")).to_have_count(0)
    assert 403 not in statuses

    visitor.press("Log out", visitor.top)
    expect(visitor.page.get_by_label("Password")).to_be_visible()
    assert visitor.page.request.get(visitor.response.url + "api/v1/queues").status == 401


def test_a_login_that_lapses_is_asked_for_again_and_the_page_is_kept(console):
    cookies = console.page.context.cookies()
    console.page.context.clear_cookies()
    console.open("exchanges")
    expect(console.page.get_by_label("Password")).to_be_visible()
    console.page.context.add_cookies(cookies)
    console.page.reload()
    expect(console.heading).to_have_text("Exchanges")
