"""The HTML report in headless Chromium."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import transformer_lens_bigram as tlb
from tests.browser import Page, chromium
from transformer_lens_bigram.bigram.evaluation.metrics import summarise
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.quoting import quote, visible
from transformer_lens_bigram.report.page.contents import _TOPICS
from transformer_lens_bigram.report.page.sections.evaluations import _comparison
from transformer_lens_bigram.report.page.sections.probes import syntax
from transformer_lens_bigram.report.runs.saved import runs_in
from transformer_lens_bigram.report.tables import latex_text

pytestmark = pytest.mark.one_lens

HOSTILE = [
    "</script><script>document.title='taken'</script>",
    "<img src=x onerror=document.title='taken'>",
    "<!--",
    "$data",
    "&amp;",
    "\u202egnp.exe",
    "a\nb",
    "__proto__",
    "null",
]
JAPANESE = [
    "猫が本を見る。",
    "世界の山と本を探す。",
    "猫が世界を見る。",
    "新しい電車が学校の山を見る。",
]


ENGLISH, IN_JAPANESE = "#next-1", "#next-2"


@pytest.fixture(scope="module")
def results(tmp_path_factory, folder_of, decoder, counts, bert, probes, treebanks):
    folder, own = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("inputs")
    (own / "ja.txt").write_text("\n".join(JAPANESE * 3), "utf-8")
    japanese = [str(folder_of("japanese")), str(own / "ja.txt"), "--only"]
    assert main(["evaluate", *japanese, "--pattern=fl", "--save", str(folder / "日本語")]) == 0

    (fit := tlb.fit_pattern(decoder, counts, tlb.select_queries(counts), steps=1)).save(own / "fit")
    lexicon = tlb.Lexicon("words", frozenset(["new", "york", "cat", "null"]))
    patterns = {HOSTILE[1]: "fl", str(own / "fit"): fit}
    english = tlb.evaluate_next_words(decoder, counts, patterns=patterns, lexicon=lexicon, top_n=3)
    listed = english.followers
    swaps = dict(zip(listed["token"].unique(), HOSTILE, strict=False))
    listed = listed.assign(
        token=listed["token"].replace(swaps), query=listed["query"].replace(" cat", HOSTILE[0])
    )
    # A random model gains nothing from layer to layer, and so has no Expected Layers.
    scores = probes.evaluate(bert, treebanks[2])
    is_global = (scores.arcs["structure"] == "global").to_numpy()[:, None, None]
    chances = np.where(is_global, [0.1, 0.1, 0.2, 0.9], [0.1, 0.9, 0.9, 0.9])
    rising = replace(scores, found=np.random.default_rng(0).random(scores.found.shape) < chances)
    rising = replace(rising, provenance=scores.provenance | {"best_layer": 3})
    sentences = [
        treebanks[2][0],
        tlb.Sentence(
            ["猫", "が", "鳴く", "。"], [3, 1, 0, 3], ["nsubj", HOSTILE[1], "root", "punct"]
        ),
        tlb.Sentence(["<b>", "$x$", "null", "&lt;", "\u202ea"]),
        tlb.Sentence(["the"] * 25),
    ]
    made = {
        "english": replace(english, followers=listed, notes=(HOSTILE[0],)),
        "context": tlb.evaluate_context_words(decoder, counts, patterns="fl", min_candidates=2),
        "phrases": tlb.evaluate_phrases(decoder, counts, longest=2),
        "heads": tlb.map_heads(decoder, counts, top_n=3, fitted=fit),
        "text": tlb.evaluate_text(
            decoder,
            counts,
            n_tokens=600,
            patterns={"calibrated": "calibrated", f"{own}/a/b/": "fl", f"{own}/c/b/": "mlp"},
        ),
        "why": tlb.explain_bigram(decoder, " New", " York", contexts=counts, verify=1),
        "training": tlb.track_training({0: decoder, 9: folder_of("gpt2", 1)}, counts, n_tokens=99),
        "scores": tlb.ProbeRun(rising, control=replace(scores, found=rising.found[..., ::-1])),
        "agreement": tlb.evaluate_agreement(bert, tlb.agreement_pairs(24), probes=probes),
        "transfer": tlb.evaluate_transfer(bert, {HOSTILE[1]: probes}, {"007": treebanks[2]}),
        "surprisal": tlb.word_surprisals(decoder, [HOSTILE[1]]),
        "layouts": probes.layouts(bert, sentences),
    }
    for result in made.values():
        tlb.save_results(result, folder / "<b>english")
    tlb.save_results(probes.evaluate(bert, treebanks[2][:5]), folder / "few")
    for kind in ("labelled", "tags"):
        few = (sentences[:3] for sentences in treebanks)
        tlb.run_probing(bert, *few, folder / kind, kind=kind, layers=[1, 2], seeds=[1, 2])
    assert main(["report", str(folder)]) == 0
    return made | {"folder": folder, "sentences": sentences}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield driver


@pytest.fixture
def page(browser, results, tmp_path):
    # Alone in a folder, so that it can lean on nothing.
    yield (page := Page(browser, Path(shutil.copy(results["folder"] / "report.html", tmp_path))))
    assert browser.get_log("browser") == []
    assert browser.title.startswith("Report on")
    assert not page.each("main img, main b, main script:not([type='application/json'])")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def column(page, run, place):
    return page.each(f"{run} .followers td:nth-child({place + 1}) .token")


def test_it_opens_with_findings_and_has_every_section(page, results):
    assert page.each("section", "e.id") == ["findings", *(topic.name for topic in _TOPICS)]
    assert all(page.each(".method")) and all(page.each(".terms dd"))
    assert {"unigram", "after-bos", HOSTILE[1]} < {*page.each("#next .terms dt")}
    found = dict(zip(page.each("#findings dt a", "e.hash"), page.each("#findings dd"), strict=True))
    lag = results["scores"].scores.global_lag().iloc[0]
    assert (
        f"later than local structure ({lag.lag:+.2f} [{lag.low:.2f}, {lag.high:.2f}]"
        in found["#probing-1"]
    )
    assert "for random weights" in found["#probing-1"]
    assert "only 5 test sentences, the data is too thin" in found["#probing-2"]
    assert "too thin" in found["#agreement-1"] and "too thin" in found[ENGLISH]
    assert "± " in found["#labelled-1"] and "On 007, UUAS is" in found["#transfer-1"]
    assert page.each("#probing-0-1 text").count("Layer") == 1  # both runs in one chart
    assert len(page.each("#heads figure")) == 3


@pytest.mark.parametrize(
    ("gap", "verdict"),
    [(0.1, "beats"), (0.0, "cannot be told apart from"), (-0.1, "is worse than")],
)
def test_a_verdict_follows_the_paired_interval(results, gap, verdict):
    """The queries differ far more than the patterns, so unpaired intervals would all overlap."""
    shared, noise = np.linspace(0.2, 0.8, 40), np.tile([0.05, -0.05], 20)
    scores = {"fl": shared + gap + noise, "mlp": shared - 0.2, "unigram": shared}
    per_query = pd.DataFrame(scores).melt(var_name="pattern", value_name="average_precision")
    per_query = per_query.assign(top_n=10, query=np.tile(range(40), 3))
    summary = summarise(per_query, "query", {"average_precision": "ap"}, 0).assign(queries=40)
    leader, control, rival = _comparison(
        replace(results["english"], summary=summary, per_query=per_query), "queries"
    )
    assert f"fl leads with an average precision at 10 of {0.5 + gap:.3f} [" in leader
    assert (
        control.startswith(f"It {verdict} the control unigram")
        and "beats the next best, mlp" in rival
    )


def test_searching_a_word_shows_each_patterns_followers_as_text(page, results):
    listed = results["english"].followers.groupby(["query", "pattern"], sort=False)["token"]
    names = results["english"].followers["pattern"].unique()
    for typed, query in (("new", " New"), (HOSTILE[0], HOSTILE[0])):
        page.type(f"{ENGLISH} input", typed)
        assert page.each(f"{ENGLISH} .status .token") == [quote(query)]
        for place, name in enumerate(names):
            assert column(page, ENGLISH, place) == list(map(quote, listed.get_group((query, name))))
        shared = [token for token in column(page, ENGLISH, 3) if token in column(page, ENGLISH, 0)]
        assert page.each(f"{ENGLISH} td:nth-child(4).shared .token") == shared != []
    assert page.each(f"{ENGLISH} .followers th")[1::2][:2] == [HOSTILE[1], "unigram (control)"]
    assert page.each(f"{ENGLISH} .remark") == [HOSTILE[0]]
    saved = tlb.load_csv(page.saved(f"{ENGLISH} .found", "csv"))
    assert saved["token"].tolist() == [t for name in names for t in listed.get_group((query, name))]
    assert "textless" in page.saved(f"{ENGLISH} .found", "tex").read_text("utf-8")
    page.type(f"{IN_JAPANESE} input", "猫")
    assert column(page, IN_JAPANESE, 0) == ['"が"']


def test_a_word_that_is_no_query_gets_the_reason_and_no_other_words_table(page):
    for typed, reason in (("the", "no lemma of the lexicon"), ("Yor", "most frequent words")):
        page.type(f"{ENGLISH} input", typed)
        (status,) = page.each(f"{ENGLISH} .status")
        assert "not among the queries" in status and reason in status
        assert not column(page, ENGLISH, 0)
    page.one(f"{ENGLISH} .matches button").send_keys("\n")
    assert page.each(f"{ENGLISH} .status .token") == ['" York"']


def test_charts_and_tables_are_saved(page, results):
    picture = ElementTree.parse(page.saved("#text-1-1", "svg"))
    assert {"Controls", "calibrated"} < {node.text for node in picture.iterfind(".//{*}text")}
    pixels = imread(page.saved("#text-1-1", "png"))
    assert (
        pixels.shape[1] == pytest.approx(3.4 * 300, abs=3) and 0.9 < pixels[..., :3].mean() < 0.999
    )
    page.one("#text summary").send_keys("\n")
    saved = tlb.load_csv(page.saved("#text .table", "csv")).set_index("predictor")
    assert np.array_equal(saved, results["text"].summary.iloc[:, 1:]) and "…/a/b" in saved.index
    row = results["text"].summary.iloc[0]
    cell = f"{row.loss:.3f} [{row.loss_low:.3f}, {row.loss_high:.3f}]"
    assert page.each("#text td")[:2] == ["unigram", cell]
    assert f"unigram & {latex_text(cell)}" in page.saved("#text .table", "tex").read_text("utf-8")


def test_a_heads_interval_is_read_by_keyboard(page, results):
    page.one("#heads select").send_keys("head 2 of block 1")
    row = results["heads"].table.set_index(["block", "part"]).loc[1, "2"]
    shown = re.findall(r"-?\d\.\d+", page.each("#heads output")[0].replace("−", "-"))
    assert list(map(float, shown)) == pytest.approx(row["ap_effect":].tolist(), abs=6e-4)


def test_the_slider_moves_through_the_layers(page, results, bert, probes):
    from selenium.webdriver import Keys

    (slider := page.one("#trees input")).send_keys(Keys.HOME)
    for layer in probes.layers:
        table = probes.parse(bert, results["sentences"][:1], layer=layer).to_dataframe()
        found, gold = (table["predicted"] & table["gold"]).sum(), table["gold"].sum()
        (remark,) = page.each("#trees-1 .remarks span")
        assert remark.startswith(f"Layer {layer} finds {found} of {gold} gold arcs")
        assert {*page.each("#trees-1 svg [data-layer]", "e.dataset.layer")} == {str(layer)}
        slider.send_keys(Keys.RIGHT)
    assert page.saved("#trees-1 figure", "svg").read_text("utf-8").count("data-layer") <= 2
    for number, sentence in enumerate(results["sentences"][1:3], start=2):
        page.one(f"#trees-1 option[value='{number}']").click()
        assert page.each("#trees-1 .word") == [visible(w) for w in sentence.words if w != "。"]
        assert page.each("#trees-1 .gold text") == (["nsubj", HOSTILE[1]] if sentence.heads else [])


def test_every_view_has_an_address(page):
    from selenium.webdriver import Keys

    def view():
        parts = f"{ENGLISH} .status, #trees-1 .word, #trees-1 .remarks span, details[open] summary"
        return page.each(parts)

    usual = view()
    page.type(f"{ENGLISH} input", "York")
    page.one("#heads summary").click()
    page.one("#trees-1 option[value='2']").click()
    page.one("#trees-1 input").send_keys(Keys.LEFT)
    page.one("nav a[href='#text']").click()
    chosen, address = view(), page.driver.current_url
    page.driver.get("about:blank")
    page.driver.get(address)
    assert view() == chosen != usual
    assert page.each("#text", "e.getBoundingClientRect().top") == [pytest.approx(0, abs=2)]


def test_on_a_phone(page):
    from selenium.webdriver import Keys

    page.emulate(width=390)
    assert page.each("html", "e.scrollWidth") == [390]
    heights = page.each(
        "svg text",
        "parseFloat(getComputedStyle(e).fontSize) * Math.hypot(e.getScreenCTM().a, "
        "e.getScreenCTM().b)",
    )
    assert min(heights) > 8.8 and np.median(heights) > 10.5
    page.one("#trees-1 option[value='4']").click()
    scrolled = f"{ENGLISH} .found .wide, #trees-1 .picture.long"
    page.each(scrolled, "e.scrollLeft = 150")
    page.one("#trees-1 input").send_keys(Keys.LEFT)
    assert page.each(scrolled, "e.scrollLeft") == [150, 150]
    assert 0 < page.each(f"{ENGLISH} .followers th", "e.getBoundingClientRect().left")[0] < 30


def test_dark_mode_and_print(page):
    page.emulate(scheme="dark")
    assert page.each("html", "getComputedStyle(e).backgroundColor") == ["rgb(20, 20, 20)"]
    assert "invert" in page.each("svg", "getComputedStyle(e).filter")[0]
    assert imread(page.saved("#text-1-1", "png"))[2, 2].tolist() == [1, 1, 1, 1]
    assert page.pdf().startswith(b"%PDF") and not page.each("details[open]")
    page.emulate(width=688, media="print", scheme="dark")  # A4 less its margins
    page.driver.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert all(page.each("details", "e.open"))
    assert max(page.each("table, svg", "e.getBoundingClientRect().right")) <= 688
    assert page.each("html", "getComputedStyle(e).backgroundColor") == ["rgb(255, 255, 255)"]


def test_mistakes_and_what_the_page_keeps_to_itself(results, tmp_path):
    folder = results["folder"]
    assert str(folder.parent) not in (folder / "report.html").read_text("utf-8")
    (tmp_path / "heads.json").write_text("{}")
    (tmp_path / "mine.html").write_text("mine")
    for arguments, cause in (
        ([tmp_path], "no finished results"),
        ([tmp_path / "absent"], "no folder"),
        ([folder, tmp_path / "mine.html"], "is no report"),
    ):
        with pytest.raises(tlb.InputError, match=cause):
            tlb.write_report(*arguments)
    with pytest.raises(tlb.InputError, match="no place for Sentence"):
        tlb.save_results(results["sentences"][0], tmp_path)


def test_syntax_is_not_placed_where_probes_lose_to_their_controls(results, tmp_path):
    scores = results["scores"].scores
    tlb.save_results(tlb.ProbeRun(scores, control=scores), tmp_path)
    (run,) = runs_in(tmp_path)
    assert "not clearly beat the controls" in list(syntax(run).findings)[-1]
