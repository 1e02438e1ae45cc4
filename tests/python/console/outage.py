"""A new Raft broker without logins, whose nodes these cases freeze. It is run by name, on a broker of its own."""

import os
import signal

from playwright.sync_api import expect

# The node that serves the console comes first.
OWN, *OTHERS = map(int, os.environ["CONSOLE_PIDS"].split())

EMPTY = {
    "Network": "No bridges",
    "Connections": "No connections",
    "Queues": "No queues yet",
    "Topics": "No topics",
    "Subscriptions": "No durable subscriptions",
    "Exchanges": "amq.direct",
    "Schedules": "Nothing is scheduled",
    "Transactions": "No prepared transactions",
    "Find a message": "Where is it now?",
    "Dead letters": "No dead letters",
    "Audit trail": "No actions yet",
    "Overview": "Nothing is stuck",
}


def test_every_page_says_that_it_is_empty_and_an_outage_is_shown_until_it_ends(visitor):
    for label, words in EMPTY.items():
        visitor.page.get_by_role("navigation", name="Sections").get_by_role("link", name=label).click()
        visitor.shows(words)

    for pid in OTHERS:
        os.kill(pid, signal.SIGSTOP)
    expect(visitor.top).to_contain_text("The broker has no master.")
    visitor.open("queues")
    os.kill(OWN, signal.SIGSTOP)
    expect(visitor.top).to_contain_text("This node does not answer.")

    for pid in [OWN, *OTHERS]:
        os.kill(pid, signal.SIGCONT)
    expect(visitor.top).to_contain_text("Master: ")
    expect(visitor.top.get_by_role("alert")).to_have_count(0)
    visitor.shows("No queues yet")
