"""The console as its user sees it: by roles, labels and words."""

from urllib.parse import quote, urlencode

from playwright.sync_api import expect

from .broker import PATIENCE, URL


class Console:
    def __init__(self, browser):
        self.page = page = browser.new_context(viewport={"width": 1360, "height": 900}).new_page()
        self.close = page.context.close
        page.set_default_timeout(PATIENCE * 1000)
        self._faults: list[str] = []
        page.on("pageerror", lambda error: self._faults.append(f"{error}\n{error.stack}"))
        page.on("dialog", lambda dialog: self._faults.append(f"a script ran: {dialog.message}"))
        page.on("console", self.note)
        self.main = page.locator("main")
        self.heading = page.locator("h1")
        self.rows = page.locator("main tbody tr")
        self.dialog = page.locator("dialog")
        self.top = page.locator("header.top")
        self.toasts = page.locator(".toasts")
        self.response = page.goto(URL)

    def note(self, message):
        # The browser also logs each refusal of the API, which the pages handle.
        if message.type == "error" and "/api/v1/" not in message.location["url"]:
            self._faults.append(message.text)

    def assert_no_faults(self):
        faults, self._faults = self._faults, []
        assert not faults

    def log_in(self, user, password):
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def open(self, *path, **query):
        address = "/".join(quote(name, safe="") for name in path) + (f"?{urlencode(query)}" if query else "")
        self.page.goto(f"{URL}/#/{address}")

    def row(self, text):
        return self.rows.filter(has_text=text)

    def press(self, label, within=None):
        (within or self.main).get_by_role("button", name=label, exact=True).click()

    def enter(self, label, text):
        box = self.main.get_by_label(label, exact=True)
        box.fill(text)
        box.press("Enter")

    def shows(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def confirm(self, outcome, reason="a test", dry_run=None, **fields):
        """Fills in the open dialog, by the names of its inputs, and waits for word of the outcome."""
        for name, text in {**fields, "reason": reason}.items():
            self.dialog.locator(f"[name={name}]").fill(text)
        if dry_run:
            expect(self.dialog).to_contain_text(f"Dry run: {dry_run}")
        self.page.keyboard.press("Enter")
        expect(self.dialog).to_have_count(0)
        expect(self.toasts).to_contain_text(outcome)
