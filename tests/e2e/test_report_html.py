"""The HTML report, in a real browser."""

from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from support.browser import chromium
from support.commands import wait_until
from support.consumers import report
from support.made_up import Function, busy_shop, record, shop, source


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, place=""):
        report("--format", "html")
        self.driver.get(f"{Path('covtrace.html').resolve().as_uri()}#{place}")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def style(self, selector, name, part=None):
        script = (
            "const [s, n, p] = arguments; return getComputedStyle(document.querySelector(s), p)[n]"
        )
        return self.driver.execute_script(script, selector, name, part)

    def click(self, selector, text=""):
        found = self.driver.find_elements("css selector", selector)
        next(element for element in found if text in element.text).click()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def names(self):
        return self.texts("#tree .tree-row > :first-child")

    def expect_line(self, number):
        wait_until(lambda: self.texts(".line.current .margin") == [str(number)], f"line {number}")


@pytest.fixture(scope="module")
def driver():
    with chromium() as started:
        yield started


@pytest.fixture
def page(driver):
    yield Page(driver)
    assert driver.get_log("browser") == []


def test_the_tree_totals_folds_sorts_and_searches(page):
    shop()
    page.open()
    assert page.texts("#cards strong + span") == ["6 / 16", "2 / 4"]
    assert page.names() == ["lib/", "tax.c", "src/", "cart.c"]
    page.click("#columns button", "Lines hit")
    assert page.names() == ["src/", "cart.c", "lib/", "tax.c"]
    page.click(".file-row .fold")
    page.click(".folder-row", "lib/")
    assert page.names() == ["src/", "cart.c", "add", "serve", "empty", "lib/"]
    page.press("/", "nothing")
    assert page.names() == []
    page.press(Keys.BACKSPACE * 7, "SPI")
    assert page.names() == ["lib/", "tax.c", "spin"]
    page.press(Keys.ENTER)
    page.expect_line(10)


def test_keys_go_from_miss_to_miss(page):
    shop()
    page.open()
    page.press(Keys.DOWN * 4, Keys.ENTER)
    wait_until(lambda: page.texts(".line"), "the source")
    for key, line in zip("nnnpu", (4, 10, 4, 10, 22), strict=True):
        page.press(key)
        page.expect_line(line)
    assert "the kernel refused the probe" in page.texts("#detail")[0]
    page.press("/", "step(17", Keys.ESCAPE)
    page.expect_line(17)
    page.press(Keys.ESCAPE)
    wait_until(lambda: page.style("#overview", "display") != "none", "the overview")


def test_states_differ_by_more_than_colour_in_both_themes(page):
    shop()
    page.open("src/cart.c")
    states = ("hit", "not_hit", "unobserved")
    assert len({page.style(f".line.{state} .sign", "content", "::before") for state in states}) == 3
    before = page.style("body", "backgroundColor")
    page.click("#theme")
    assert page.style("body", "backgroundColor") != before


def test_stacks_and_tests(page):
    shop()
    page.open("src/cart.c:2")
    assert page.texts(".stack li") == ["add cart.c:1", "serve cart.c:21", "start"]
    page.click(".stack a", "serve")
    page.expect_line(21)
    page.click(".function", "serve")
    assert page.texts(".tests button") == ["adds", "idles"]
    page.click(".tests button", "idles")
    assert page.texts(".line.hit:not(.elsewhere) .margin") == ["20", "23"]
    page.click("#crumbs a")
    wait_until(lambda: page.names() == ["src/", "cart.c"], "the files of one test")


def test_hostile_names_and_source_stay_text(page):
    hostile = "</script><img src=x onerror=alert(1)><!--<script>"
    path = source('<img src=x> "#%:1.c', f"{hostile}\n/* a\nb */ int c;\n")
    files = {path: [Function(hostile, 1, "H", ((hostile, hostile, 1),))]}
    record("covtrace.db", files, tests={hostile: {path: [1]}})
    page.open()
    assert page.names() == [path.name, hostile]
    page.click(".function-row a")
    page.expect_line(1)
    assert page.texts(".code") == [hostile, "/* a", "b */ int c;"]
    assert page.texts(".comment") == ["/* a", "b */"]
    assert page.texts(".tests button") == [hostile] and not page.texts("img")


def test_a_changed_source_shows_only_line_numbers(page):
    cart, _ = shop()
    cart.write_text("other text\n")
    page.open("src/cart.c")
    assert "has changed" in page.texts("#banner")[0]
    assert page.texts(".line.not_hit") == ["4", "10", "11", "12"]


def test_a_quarter_of_a_million_lines_are_not_all_drawn(page):
    path = source("huge.c", "".join(f"step({n});\n" for n in range(1, 250_001)))
    functions = [Function(f"f{line}", line, "HH H ") for line in range(1, 249_990, 25)]
    record("covtrace.db", {path: [*functions, Function("last", 249_999, "H.")]})
    page.open("huge.c")
    page.press("n")
    page.expect_line(250_000)
    assert page.texts(".line.current .code") == ["step(250000);"]
    assert len(page.texts(".line, .function, .tree-row")) < 600


def test_branch_marks_and_heat(page):
    busy_shop()
    page.open()
    assert page.texts("#cards strong + span") == ["6 / 7", "2 / 2", "5 / 9"]
    assert page.texts("#tree .heat") == ["34.5M", "1200", "≥7"]
    page.click(".file-row a")
    wait_until(lambda: page.texts(".line"), "the source")
    states = ("hit", "not_hit", "unobserved")
    marks = {page.style(f".line .edge.{state}", "content", "::before") for state in states}
    assert len(marks) == 3 and len(page.texts(".line .edge")) == 12
    hottest, coolest = (
        page.style(f".line:nth-child({number}) .heat", "backgroundImage") for number in (2, 13)
    )
    assert " 100%" in hottest and " 3.99" in coolest
    for key, line in zip("hhbb", (2, 1, 2, 11), strict=True):
        page.press(key)
        page.expect_line(line)
    assert page.texts(".edges p")[2:] == ["not hit ", "hit at least 4 times "]
