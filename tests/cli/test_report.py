"""``fit --report``, read in a headless browser."""

import base64
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from selenium import webdriver

from tests.cli.conftest import OUTLIER_ROWS

MARKUP = "<script>document.title='changed'</script><img src=missing.png>"


@pytest.fixture(scope="module")
def browser():
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser_path and driver_path):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium does not start as root otherwise.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


def open_report(browser):
    """Load ``report.html``, and assert that it logs nothing, requests nothing and decodes every chart."""
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(url := Path("report.html").resolve().as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {request for request in requests if not request.startswith("data:")} == {url}
    assert browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")


def read_table(browser, identifier):
    script = "return [...document.getElementById(arguments[0]).rows].map(row => [...row.cells].map(c => c.textContent))"
    header, *rows = browser.execute_script(script, identifier)
    return pd.DataFrame(rows, columns=header)


def read_chart_text(browser, description):
    source = browser.execute_script("return [...document.images].find(i => i.alt == arguments[0]).src", description)
    return {text.strip() for text in ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).itertext()}


@pytest.mark.parametrize("method", ["auto", "rff"])
def test_report_shows_the_results_of_the_fit(run, plant, browser, method):
    days = pd.date_range("2024-01-01", periods=len(plant))
    plant.assign(day=days, constant=1).to_csv("dated.csv", index=False)
    summary = run(f"fit dated.csv --target power --method {method} --report report.html --json").json
    open_report(browser)

    errors = read_table(browser, "errors").set_index("Model").astype(float)
    assert list(errors.index[1:]) == ["boosted trees, squared loss", "boosted trees, absolute loss", "constant"]
    assert errors["RMSE, all rows"].iloc[0] == pytest.approx(summary["held_out"]["all_rows_rmse"], rel=1e-3)
    assert errors["Trimmed RMSE"]["boosted trees, absolute loss"] < 0.5 * errors["Trimmed RMSE"]["constant"]
    assert read_table(browser, "suspect-rows")["line"][:3].tolist() == [str(row + 2) for row in OUTLIER_ROWS]
    assert {"north", "south"} <= read_chart_text(browser, "Effect of site")
    assert {"day", "Mar"} <= read_chart_text(browser, "Residuals in row or time order")
    text = browser.execute_script("return document.body.innerText")
    assert 'periods of "day" held out' in text
    assert 'Left out "constant"' in text


def test_markup_in_the_table_stays_text(run, plant, browser):
    name = '"><b>流量</b> $\\x$ {{ 7 * 7 }}'
    table = plant.rename(columns={"débit": name, "power": "<i>y</i>"}).replace({"north": MARKUP})
    table.assign(**{MARKUP: 1}).to_csv("markup.csv", index=False)
    result = run("fit markup.csv --target <i>y</i> --report report.html")
    assert (result.status, "Warning" in result.err) == (0, False)
    open_report(browser)
    assert browser.title == "<i>y</i>: fastkmcc report"
    assert browser.execute_script("return document.querySelectorAll('script, b, i').length") == 0
    assert name in read_table(browser, "suspect-rows")
    assert name in read_chart_text(browser, f"Effect of {name}")


def test_report_of_the_smallest_table(run, plant, browser):
    plant[:5].to_csv("small.csv", index=False)
    assert run("fit small.csv --target power --report report.html").status == 0
    open_report(browser)
    assert len(read_table(browser, "errors")) == 4
