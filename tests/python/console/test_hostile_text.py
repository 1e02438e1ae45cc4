"""What clients write stays text, wherever it is shown."""

import pytest
from drivers.broker import bodies
from playwright.sync_api import Error, expect

# Without the characters that make a destination a wildcard or a composite.
NAME = "<img src=x onerror=alert(1) \"'&amp;/%41#+é"
TEXT = "</pre><script>alert(2)</script><img src=x onerror=alert(3)><a href=javascript:alert(4)>x</a>"
PLANTED = "main img, main script, dialog img, .toasts img, a[href^=javascript]"


def test_markup_in_names_headers_bodies_and_reasons_is_shown_as_written(console, connect):
    def shows(*texts):
        console.shows(*texts)
        expect(console.page.locator(PLANTED)).to_have_count(0)

    client = connect(TEXT)
    client.dead_letter(f"/queue/{NAME}", TEXT + "\u202egnp.exe\x1b", **{"<b>name</b>": TEXT, "correlation-id": TEXT})
    console.open("connections")
    shows(TEXT)
    console.open("dead-letters")
    console.row(NAME).get_by_role("link", name="Inspect").click()
    shows(NAME, TEXT)
    console.rows.get_by_role("link").click()
    shows("<b>name</b>", TEXT + "\\u{202e}gnp.exe\\u{1b}")
    with console.page.expect_download() as download:
        console.main.get_by_role("link", name="Download").click()
    assert download.value.path().read_text().startswith(TEXT)

    console.press("Replay")
    console.confirm("Replayed 1 message.", reason=TEXT)
    shows("This message has left")
    assert len(bodies(NAME)) == 1
    console.open("queues", search=NAME)
    console.rows.get_by_role("link").click()
    expect(console.heading).to_contain_text(NAME)
    shows(TEXT)
    console.open("audit", search="onerror")
    shows(TEXT)


def test_a_name_that_a_browser_would_resolve_calls_no_other_route(console):
    console.open("subscriptions", "..", "status")
    console.shows("use the ferrymq command")


def test_the_browser_itself_refuses_to_parse_a_string_as_markup(visitor):
    assert "default-src 'none'" in visitor.response.headers["content-security-policy"]
    visitor.page.remove_listener("console", visitor.note)
    with pytest.raises(Error, match="TrustedHTML"):
        visitor.page.evaluate("document.body.innerHTML = '<b>'")
