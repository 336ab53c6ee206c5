"""Does with keys what a test asks of the pointer, so that the same tests also run by keyboard alone."""

from playwright.sync_api import Locator, expect

MAX_PRESSES = 200
# Whether the focus is on the element, or else which key leads towards it.
WAY = """(element) => element === document.activeElement ? "" :
    element.compareDocumentPosition(document.activeElement) & Node.DOCUMENT_POSITION_FOLLOWING
        ? "Shift+Tab" : "Tab"
"""
STEPS_TO_OPTION = """(select, wanted) => [...select.options]
    .findIndex((option) => [option.value, option.label].includes(wanted)) - select.selectedIndex"""


def tab_to(target):
    target.page.bring_to_front()
    expect(target).to_be_visible()
    for _ in range(MAX_PRESSES):
        if not (key := target.evaluate(WAY)):
            return
        target.page.keyboard.press(key)
    raise AssertionError(f"Tab does not reach {target}")


def click(target):
    tab_to(target)
    expect(target).to_be_enabled()
    target.page.keyboard.press("Enter")


def fill(target, text):
    tab_to(target)
    target.page.keyboard.press("Control+a")
    target.page.keyboard.press("Backspace")
    target.page.keyboard.type(text)


def select_option(target, wanted):
    tab_to(target)
    steps = target.evaluate(STEPS_TO_OPTION, wanted)
    for _ in range(abs(steps)):
        target.page.keyboard.press("ArrowDown" if steps > 0 else "ArrowUp")


def replace_pointer(monkeypatch):
    for action in [click, fill, select_option]:
        monkeypatch.setattr(Locator, action.__name__, action)
