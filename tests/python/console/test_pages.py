"""The other pages, on a broker that has something for each."""

import re

from drivers.broker import amqp, api
from playwright.sync_api import expect


def test_the_overview_shows_the_cluster_and_charts_that_move(console):
    console.open("")
    members = console.main.get_by_role("region", name="Cluster").get_by_role("listitem")
    roles = ["Master" if name == api("status")["master"] else "Standby" for name in "abc"]
    expect(members).to_contain_text([name + role for name, role in zip("abc", roles, strict=True)])
    expect(console.main.locator(".chart .area").first).to_have_attribute("d", re.compile(r"L\d+ \d+"))


def test_the_network_is_drawn_and_a_bridge_is_paused(console):
    console.open("network")
    expect(console.main.locator(".broker title")).to_have_text(["orders", "hub"])
    console.press("Pause")
    console.confirm("Paused to-hub")
    expect(console.main.locator(".link")).to_contain_text("Paused")
    assert api("bridges")[0]["state"] == "paused"


def test_a_topic_leads_to_its_subscription_and_its_backlog(console, connect):
    away = connect("reports/1")
    away.subscribe("/topic/prices", subscriptionName="daily?")
    away.close()
    console.open("topics")
    console.press("Send", console.row("prices"))
    console.confirm("Sent", text="42 EUR")
    console.row("prices").get_by_role("link").click()
    console.main.get_by_role("link", name="daily?").click()
    console.shows("reports/1", "42 EUR")
    console.press("Delete subscription")
    console.confirm("Deleted reports/1")
    assert api("subscriptions", search="daily") == []


def test_an_exchange_leads_to_its_queues(console):
    with amqp() as connection:
        channel = connection.channel()
        channel.exchange_declare("events", "topic", durable=True)
        channel.queue_declare("bound", durable=True)
        channel.queue_bind("bound", "events", "order.#")
    console.open("exchanges")
    console.row("events").get_by_role("link").click()
    console.row("order.#").get_by_role("link", name="bound").click()
    console.press("Bindings")
    expect(console.row("events")).to_contain_text("order.#")


def test_prepared_transactions_are_decided_by_hand(console):
    console.open("transactions")
    for name, verb, outcome, ready in [("xa.yes", "Commit", "Committed", 1), ("xa.no", "Roll back", "Rolled back", 0)]:
        console.press(verb, console.row(name))
        console.confirm(outcome)
        assert sum(queue["ready"] for queue in api("queues", search=name)) == ready
    console.shows("No prepared transactions")


def test_the_keyboard_reaches_pages_and_searches_and_the_theme_is_kept(console, connect):
    connect("typist")
    connect("other")
    console.open("audit")
    expect(console.heading).to_have_text("Audit trail")
    console.page.keyboard.type("gc")
    expect(console.heading).to_have_text("Connections")
    console.page.keyboard.type("/typist")
    expect(console.rows).to_have_text([re.compile("typist")])
    expect(console.main.get_by_role("searchbox")).to_be_focused()

    console.press("Dark theme", console.top)
    console.page.reload()
    expect(console.page.locator("html")).to_have_css("color-scheme", "dark")
    expect(console.main.get_by_role("searchbox")).to_have_value("typist")
