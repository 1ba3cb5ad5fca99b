import json
import os
import shutil

import pytest

CHROME_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1400,1000"
)


@pytest.fixture(scope="session")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    executable = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not executable or not (driver := shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = executable
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in CHROME_FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def page_loader(browser):
    """A function that opens a page, which must make no requests, log nothing and load all its images."""
    opened_urls = []

    def load_page(path):
        browser.get("about:blank")
        browser.get_log("performance")
        opened_urls.append(path.as_uri())
        browser.get(opened_urls[-1])
        return browser

    yield load_page
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requested_urls = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in requested_urls if not url.startswith("data:")} == {opened_urls[-1]}
    assert browser.get_log("browser") == []
    assert browser.execute_script(
        "return [...document.querySelectorAll('main img')].every(i => i.naturalWidth)"
    )
