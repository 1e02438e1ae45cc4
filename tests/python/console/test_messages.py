"""A queue, its messages, and every action on them."""

from drivers.broker import api, bodies, eventually
from playwright.sync_api import expect


def test_a_queue_is_made_filled_paused_exported_purged_imported_and_deleted(console, tmp_path):
    console.open("queues")
    console.press("New queue")
    console.confirm("Created life", name=" life ")
    console.shows("No messages")

    console.press("Send")
    console.dialog.get_by_label("Properties").fill("nonsense")
    console.press("Send", console.dialog)
    expect(console.dialog).to_contain_text("Line 1 of the properties is not name=value")
    console.confirm("Sent", text='{"id":12345678901234567891}', properties="n = 7\nzip=007\nok=true", priority="9")
    [sent] = api("messages", queue="life")["messages"]
    assert (sent["priority"], sent["persistent"], sent["properties"]) == (9, True, {"n": 7, "zip": "007", "ok": True})
    console.rows.get_by_role("link").click()
    console.shows("It waits in life", '"id": 12345678901234567891')
    console.page.go_back()

    console.press("Pause")
    console.confirm("Paused life")
    assert api("queues", "life")["paused"]
    console.press("Resume")
    console.confirm("Resumed life")

    console.press("Export")
    with console.page.expect_download() as download:
        console.press("Export", console.dialog)
    download.value.save_as(file := tmp_path / "life.jsonl")

    console.press("Purge")
    console.press("Purge", console.dialog)
    expect(console.dialog.locator("[name=reason]:invalid")).to_be_focused()
    console.page.keyboard.press("Escape")
    assert len(bodies("life")) == 1
    console.press("Purge")
    console.confirm("Purged 1 message.", reason="INC-7 & more", dry_run="1 message")
    assert bodies("life") == []

    console.press("Import")
    console.dialog.get_by_label("File").set_input_files(file)
    # A second try goes under the key of the first, so that it adds only what is missing.
    console.page.route("**/messages/import?*", lambda route: route.fulfill(status=502, json={"error": "lost"}), times=1)
    with console.page.expect_request("**/messages/import?*") as lost:
        console.press("Import", console.dialog)
    expect(console.dialog).to_contain_text("Lost")
    with console.page.expect_request("**/messages/import?*") as repeated:
        console.confirm("Imported 1 message.")
    assert repeated.value.url.split("key=")[1] == lost.value.url.split("key=")[1]
    assert bodies("life") == [sent["body"]["content"]]

    console.press("History")
    expect(console.row("INC-7 & more")).to_contain_text("ann")
    console.press("Delete queue")
    console.confirm("Deleted life")
    expect(console.heading).to_have_text("Queues")
    assert api("queues", search="life") == []


def test_messages_are_paged_selected_moved_and_deleted(console, connect):
    client = connect()
    client.send("/queue/mixed", *(f"eu-{n}" for n in range(27)), region="eu")
    client.send("/queue/mixed", "us-0", "us-1", region="us")
    console.open("queues", "mixed")
    expect(console.rows).to_have_count(25)
    console.press("Next page")
    expect(console.rows).to_contain_text(["eu-25", "eu-26", "us-0", "us-1"])
    console.press("Previous page")

    console.row("eu-0").get_by_label("Choose").check()
    console.press("Delete 1 chosen")
    console.confirm("Deleted 1 message.")
    console.enter("Selector", "region = ")
    console.shows("The broker refused")
    console.enter("Selector", "region = 'us'")
    expect(console.rows).to_have_count(2)
    console.press("Move matching")
    console.confirm("Moved 2 messages.", to="mixed.us", dry_run="2 messages")
    assert (bodies("mixed"), bodies("mixed.us")) == ([f"eu-{n}" for n in range(1, 27)], ["us-0", "us-1"])

    console.enter("Selector", "")
    console.press("Move all")
    console.confirm("Running", to="mixed.slowly", rate="1")
    console.press("Stop", console.toasts)
    expect(console.toasts).to_contain_text("Stopped.")
    assert len(bodies("mixed")) + len(bodies("mixed.slowly")) == 26


def test_a_message_is_found_with_its_holder_whose_connection_can_be_closed(console, connect):
    worker = connect("slow-worker")
    worker.send("/queue/held", "first", orderId="4711")
    worker.send("/queue/held", "second")
    worker.subscribe("/queue/held", prefetchSize=1)
    worker.receive()
    console.open("queues", "held", tab="consumers")
    expect(console.row("slow-worker")).to_contain_text("1 / 1")

    console.top.get_by_role("searchbox").fill("orderId=4711")
    console.page.keyboard.press("Enter")
    console.row("In flight").get_by_role("link").first.click()
    console.shows("delivered from held to slow-worker")
    console.main.get_by_role("link", name="slow-worker").click()
    console.press("Close connection")
    console.confirm("Closed the connection.")
    eventually(lambda: api("queues", "held")["ready"], 2)


def test_dead_letters_are_grouped_inspected_and_replayed_after_a_dry_run(console, connect):
    client = connect()
    client.dead_letter("/queue/billing", "b-0", "b-1", "b-2")
    client.dead_letter("/queue/mail", "m-0")
    console.open("dead-letters")
    console.row("billing").get_by_role("link", name="Inspect").click()
    expect(console.rows).to_contain_text(["b-0", "b-1", "b-2"])
    console.page.go_back()
    console.press("Replay", console.row("billing"))
    expect(console.dialog).to_contain_text("Dry run: 3 messages")
    assert bodies("billing") == []
    console.confirm("Replayed 2 messages.", limit="2", dry_run="2 messages")
    assert (bodies("billing"), bodies("mail")) == (["b-0", "b-1"], [])


def test_a_schedule_is_listed_and_cancelled(console, connect):
    connect().send("/queue/later", "tomorrow", AMQ_SCHEDULED_DELAY=86_400_000)
    console.open("schedules")
    expect(console.row("tomorrow")).to_contain_text("in 23h 5")
    console.press("Cancel all")
    console.confirm("Cancelled 1 message.", dry_run="1 message")
    console.shows("Nothing is scheduled")
