"""Ten thousand queues, of which the browser is sent one page."""

from playwright.sync_api import expect


def test_ten_thousand_queues_are_paged_searched_and_sorted(console, connect):
    client = connect()
    for start in range(0, 10_000, 250):
        client.send(",".join(f"/queue/z.{n:04}" for n in range(start, start + 250)), "one", persistent="false")
    client.send("/queue/z.7777", "two")
    console.open("queues", search="z.")
    console.shows("1–50 of 10,000 queues")
    console.press("Next page")
    expect(console.rows.first).to_contain_text("z.0050")
    console.press("Ready")
    expect(console.rows.first).to_contain_text("z.7777")
    expect(console.rows).to_have_count(50)
    console.open("queues", search="z.", page=999)
    console.shows("9,951–10,000 of 10,000 queues")
    console.main.get_by_role("searchbox").fill("Z.123")
    expect(console.rows).to_have_count(10)
