"""report.html in a real browser."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import soundfile
import yaml
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from mishear.cli.main import main
from mishear.reports.report import write_report
from mishear.tests.made_runs import MARKUP, METRICS, make_run, rows, write_noise

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
DECODE = """
return Promise.all([...document.querySelectorAll("audio")].map(async (player) => {
  if (!player.readyState && !player.error) await new Promise((go) => (player.onloadedmetadata = player.onerror = go));
  const bytes = Uint8Array.from(atob(player.src.split(",")[1]), (letter) => letter.charCodeAt(0));
  const decoded = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
  return [player.duration, Array.from(decoded.getChannelData(0).slice(0, 4000))];
}));
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        stop = pytest.fail if os.environ.get("MISHEAR_REQUIRE_BROWSER") else pytest.skip
        stop("needs chromium and chromedriver on PATH (Debian: apt install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), f"user-data-dir={tmp_path_factory.mktemp('profile')}", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    options.add_argument("--disable-dev-shm-usage")  # a container's is too small
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens a folder's page with everything unfolded. Afterwards it must have logged and requested nothing."""
    opened = set()

    def open_page(folder, width=1200):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        opened.add(address := (folder / "report.html").as_uri())
        browser.get(address)
        browser.execute_script("document.querySelectorAll('details').forEach((part) => (part.open = true))")
        return browser

    browser.get("about:blank")
    browser.get_log("performance"), browser.get_log("browser")
    yield open_page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requested = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {address for address in requested if not address.startswith("data:")} == opened


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    folder = root / "recognisers"
    audio = {"clean_audio": write_noise(folder, "clean.wav"), "audio": write_noise(folder, "attacked.wav", seed=1)}
    odd = {"id": MARKUP + "x" * 100, "references": [MARKUP], "hypotheses": [MARKUP + " <b>"]}
    for model in ("plain", MARKUP):
        for eps in (0, 0.001, 0.002, 0.003, 0.01, 0.03, 0.1):
            own = rows(eps, range(11) if eps else [0] * 11, model)
            make_run(folder, [replace(own[0], **odd, **audio), *own[1:]])
    (folder / "config.yaml").write_text(yaml.safe_dump({"data": MARKUP, MARKUP: 1}))
    write_report(folder)
    (root / "train").mkdir()
    (root / "train" / "metrics.csv").write_text(METRICS)
    chain = ["--separator", "convtasnet-small", "--recognizer", "ds2-sample", "--data", "sample", "--limit", "1"]
    assert main(["evaluate", *chain, "--steps", "1", "--checks", "0", "--out", str(root / "chain")]) == 0
    return root


def column(page, number):
    script = "return [...document.querySelectorAll('#rows tbody tr')].map((row) => row.cells[arguments[0]].textContent)"
    return page.execute_script(script, number)


def test_the_players_of_a_chain_hold_the_mixture_and_each_stream_before_and_after(visit, runs, read_rows):
    clean, attacked = read_rows(runs / "chain")
    streams = [path for pair in zip(clean["stream_audio"], attacked["stream_audio"], strict=True) for path in pair]
    page = visit(runs / "chain")
    paths = [attacked["clean_audio"], attacked["audio"], *streams]
    for path, (seconds, decoded) in zip(paths, page.execute_script(DECODE), strict=True):
        samples = soundfile.read(runs / "chain" / path)[0]
        assert seconds == pytest.approx(len(samples) / 16000, abs=0.01)
        assert decoded == pytest.approx(samples[:4000].tolist(), abs=2**-15)
    assert page.execute_script("return [...document.images].map((image) => image.naturalWidth > 0)") == [True] * 8
    assert "1 synthetic mixture" in page.find_element(By.CLASS_NAME, "finding").text


def test_the_table_sorts_filters_and_grows(visit, runs):
    page = visit(runs / "recognisers")
    assert page.find_element(By.ID, "count").text == "15 of 154 rows"
    page.find_element(By.ID, "more").click()
    assert len(column(page, 0)) == 115
    Select(page.find_element(By.ID, "model")).select_by_visible_text("plain")
    Select(page.find_element(By.ID, "budget")).select_by_visible_text("eps 0.1")
    errors = list(map(int, column(page, 3)))
    assert errors == sorted(errors, reverse=True) and len(errors) == 11
    page.find_element(By.CSS_SELECTOR, "[data-key=errors]").click()
    assert list(map(int, column(page, 3))) == sorted(errors)
    page.find_element(By.CSS_SELECTOR, "[data-key=id]").click()
    assert column(page, 0)[1:] == [f"u{number}" for number in range(1, 11)]
    page.find_element(By.ID, "search").send_keys("oh nine")
    assert (column(page, 0), column(page, 4)) == (["u8"], ["80.0"])


def test_markup_in_names_and_transcripts_stays_text(visit, runs):
    page = visit(runs / "recognisers")
    page.find_element(By.ID, "search").send_keys("onerror")
    assert page.execute_script("return [window.ran, document.querySelectorAll('img[src=x]').length]") == [None, 0]
    for section in ("header", "#results", "#checks", "#worst", "#rows", "#settings"):
        assert MARKUP in page.find_element(By.CSS_SELECTOR, section).text
    assert f"Said {MARKUP}Heard {MARKUP} <b>" in column(page, 6)


def test_no_kind_of_page_scrolls_sideways_on_a_phone(visit, runs, mishear):
    mishear("report", make_run(runs / ("long" * 20), rows(0.1, [1, 2])), runs / "train", "--out", runs / "both")
    for name in ("recognisers", "chain", "both"):
        page = visit(runs / name, width=360)
        assert page.execute_script("const all = document.documentElement; return all.scrollWidth <= all.clientWidth")
