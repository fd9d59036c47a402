"""Browser tests of the explorer page, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import arcvec

CHROMIUM, CHROMEDRIVER = shutil.which("chromium"), shutil.which("chromedriver")
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIMEOUT_SECONDS = 60
MARKUP = "<b id=injected>bold</b> & " + "long" * 30

pytestmark = pytest.mark.skipif(not (CHROMIUM and CHROMEDRIVER), reason="chromium and chromedriver are not on the PATH")


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open_url(self, url, width=1280):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get("about:blank")
        self.driver.get_log("browser")
        self.driver.get(url)

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        return [element.text for element in self.driver.find_elements(By.CSS_SELECTOR, selector)]

    def wait_until(self, condition):
        waiter = WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.05, [StaleElementReferenceException])
        return waiter.until(lambda _: condition())

    def wait_for_text(self, selector, substring=""):
        self.wait_until(lambda: any(text and substring in text for text in self.get_texts(selector)))

    def press_keys(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to_element(self, selector):
        for _ in range(100):
            self.press_keys(Keys.TAB)
            if self.driver.switch_to.active_element == self.find_element(selector):
                return
        pytest.fail(f"{selector} is not focused after 100 Tab presses")

    def evaluate_script(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def get_map_image(self):
        return self.evaluate_script("document.getElementById('map').toDataURL()")


@pytest.fixture(scope="module")
def page():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*CHROMIUM_FLAGS, "--no-sandbox"] if is_root else CHROMIUM_FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER)) as driver:
        yield Page(driver)


@pytest.fixture(scope="module")
def import_embedding(request):
    edges = arcvec.read_graph(request.config.rootpath / "examples" / "stdlib-imports.csv").edges().tolist()
    return arcvec.ArcVec(16).fit([*edges, (MARKUP, "json"), (MARKUP, "csv"), ("csv", MARKUP)]).embedding_


@pytest.fixture(scope="module")
def url(import_embedding, save_model, run_server):
    with run_server(save_model(import_embedding)) as server:
        yield server.url


def test_keyboard_navigates_from_search_to_explanation(page, url, import_embedding):
    page.open_url(url)
    page.find_element("#query").send_keys("zip")
    page.wait_until(lambda: len(page.get_texts("[role=option]")) > 1)
    node = page.get_texts("[role=option]")[1]
    page.press_keys(Keys.DOWN, Keys.ENTER)
    page.wait_for_text("#title", node)
    recommended = [match.id for match in import_embedding.recommend(node)]
    assert page.get_texts("#recommended span:first-child") == recommended
    assert page.get_texts("#similar span:first-child") == [match.id for match in import_embedding.most_similar(node)]

    page.tab_to_element("#recommended button")
    page.press_keys(Keys.ENTER)
    page.wait_for_text("#why-title")
    explanation = arcvec.explain(import_embedding, node, recommended[0], 5)
    assert page.get_texts("#reasons li") == explanation.summary.split("\n")
    drawn_nodes = page.evaluate_script(
        "[...document.querySelectorAll('#paths title')].map((title) => title.textContent)"
    )
    assert set(drawn_nodes) == {step for path in explanation for step in path.nodes}
    assert page.find_element("#paths").get_attribute("aria-label") == "; ".join(map(str, explanation))

    page.wait_for_text("#legend")
    resource_urls = page.evaluate_script("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert [resource_url for resource_url in resource_urls if not resource_url.startswith(url)] == []
    assert page.driver.get_log("browser") == []


def test_map_zooms_and_a_click_selects_a_node(page, url):
    page.open_url(url)
    page.wait_for_text("#legend", "around")
    initial_image = page.get_map_image()
    page.tab_to_element("#map")
    page.press_keys("+")
    zoomed_image = page.get_map_image()
    page.press_keys(Keys.LEFT)
    assert len({initial_image, zoomed_image, page.get_map_image()}) == 3
    page.find_element("#zoom-reset").click()
    assert page.get_map_image() == initial_image

    point = page.evaluate_script("fetch('map').then((response) => response.json())")["points"][50]
    canvas = page.find_element("#map")
    x, y = ((point[axis] - 0.5) * (canvas.size[side] - 32) for axis, side in [("x", "width"), ("y", "height")])
    ActionChains(page.driver).move_to_element_with_offset(canvas, round(x), round(y)).click().perform()
    page.wait_for_text("#title", point["id"])
    page.driver.back()
    page.wait_for_text("#welcome")


def test_markup_in_an_id_is_escaped_and_fits_a_narrow_viewport(page, url):
    page.open_url(url, width=320)
    page.find_element("#query").send_keys("<b", Keys.ENTER)
    page.wait_for_text("#title", MARKUP)
    page.find_element("#recommended button").click()
    page.wait_for_text("#why-title", MARKUP)
    page.wait_for_text("#legend")
    assert page.evaluate_script("document.getElementById('injected')") is None
    assert page.evaluate_script("document.documentElement.scrollWidth") <= 320


def test_unknown_node_shows_an_error(page, url):
    page.open_url(f"{url}/#node=jsno")
    page.wait_for_text("#problem", "no node 'jsno'")
    assert not page.find_element("#node").is_displayed()


def test_map_is_colored_by_the_selected_attribute(page, paper_embedding, save_model, run_server):
    with run_server(save_model(paper_embedding)) as server:
        page.open_url(f"{server.url}/#node=p1")
        page.wait_for_text("#facts", "2024-01-01")
        assert page.get_texts("#title") == [paper_embedding.search("p1")[0].name]
        page.wait_for_text("#legend")
        menu = Select(page.find_element("#colouring"))
        menu.select_by_visible_text("field")
        assert sorted(page.get_texts("#legend span")) == ["databases", "graphs", "language", "vision"]
        field_image = page.get_map_image()
        menu.select_by_visible_text("date")
        assert page.get_texts("#legend span")[0] == "2024-01-01"
        assert page.get_map_image() != field_image


def test_page_supports_a_two_sided_graph_with_large_ids_and_a_token(page, save_model, run_server):
    large_id, token = 2**53 + 1, "a-token-of-some-length"
    graph = arcvec.Graph.from_edges([1, 1, 2, 2, large_id], [1, large_id, 1, 2, 1], bipartite=True)
    with run_server(save_model(arcvec.ArcVec(16).fit(graph).embedding_), token) as server:
        page.open_url(f"{server.url}/#node=1&side=source")
        page.wait_for_text("#login")
        page.find_element("#token").send_keys(token, Keys.ENTER)
        page.wait_for_text("#recommended-title", "Recommended")
        page.driver.find_element(By.LINK_TEXT, str(large_id)).click()
        page.wait_for_text("#title", str(large_id))
        assert page.get_texts("#recommended-title") == ["Recommended to"]
        assert set(page.get_texts("#recommended span:first-child")) == {"2", str(large_id)}
        page.wait_for_text("#legend")
        page.find_element("#colouring").send_keys("side")
        assert sorted(page.get_texts("#legend span")) == ["source", "target"]


def test_page_supports_relations_and_ids_in_several_node_types(page, typed_shop_embedding, save_model, run_server):
    with run_server(save_model(typed_shop_embedding)) as server:
        page.open_url(server.url)
        page.find_element("#query").send_keys("1")
        page.wait_until(lambda: page.get_texts("[role=option]")[:3] == ["brand 1", "item 1", "user 1"])
        page.press_keys(Keys.ENTER)
        page.wait_for_text("#title", "brand 1")
        assert page.get_texts("#recommended-title") == ["Recommended to"]

        page.open_url(f"{server.url}/#node=1&node_type=user")
        page.wait_for_text("#facts", "item 2 (return)")
        results = (
            typed_shop_embedding.recommend([1], node_type="user").to_frame().select("target_type", "target").rows()
        )
        assert page.get_texts("#recommended span:first-child") == [f"{name} {node}" for name, node in results]
        page.find_element("#recommended button").click()
        page.wait_for_text("#why-title")
        target_type, target = results[0]
        explanation = arcvec.explain(typed_shop_embedding, 1, target, 5, source_type="user", target_type=target_type)
        assert page.find_element("#paths").get_attribute("aria-label") == "; ".join(map(str, explanation))
        assert explanation[0].relations[0] in " ".join(page.get_texts("#paths .relation"))
        page.wait_for_text("#legend")
        Select(page.find_element("#colouring")).select_by_visible_text("node type")
        assert sorted(page.get_texts("#legend span")) == ["brand", "item", "user"]
        assert page.driver.get_log("browser") == []
