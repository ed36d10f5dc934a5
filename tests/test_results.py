"""Every result shows as a table in a notebook, and draws itself."""

import io
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import transformer_lens_bigram as tlb
from transformer_lens_bigram.result import Result

pytestmark = pytest.mark.one_lens


@pytest.fixture(scope="module")
def every(decoder, counts, bert, probes, treebanks):
    few = [sentences[:8] for sentences in treebanks]
    tasks = {"tasks": ["next", "context", "phrases"], "min_candidates": 2, "patterns": "fl"}
    evaluations = tlb.sweep_evaluations(decoder, {"text": counts}, **tasks)
    runs = tlb.sweep_probes(bert, *few, kind="depth", layers=1)
    narrow = tlb.train_probes(bert, *few[:2], layers=1, kind="single", recipe=tlb.Recipe(rank=2))
    return [
        tlb.next_words(decoder, range(20)),
        tlb.phrase_words(decoder, ["the cat"]),
        tlb.context_words(decoder, [(" New", " York")]),
        tlb.previous_words(decoder, " York"),
        counts,
        tlb.select_queries(counts),
        evaluations,
        *next(iter(evaluations.values())).values(),
        tlb.fit_pattern(decoder, counts, [], steps=1),
        tlb.map_heads(decoder, counts),
        tlb.compare_models({"a": decoder, "b": decoder}, pattern=["fl", "mlp"]),
        tlb.compare_corpora(decoder, {"once": counts, "twice": counts + counts}),
        tlb.ParsedCorpus(*few, {"a repeat": 2}, pd.DataFrame(), {}),
        probes,
        probes.evaluate(bert, few[2]),
        probes.parse(bert, few[2]),
        probes.layouts(bert, few[2][:1]),
        runs,
        *runs.values(),
        next(iter(runs.values())).scores,
        tlb.evaluate_agreement(bert, tlb.agreement_pairs(4)),
        tlb.evaluate_transfer(bert, {"a": probes}, {"b": few[2]}),
        tlb.evaluate_erasure(bert, narrow, few[1], tlb.agreement_pairs(4), draws=1),
        tlb.evaluate_text(decoder, counts, n_tokens=100),
        tlb.explain_bigram(decoder, " New", " York", verify=0),
        tlb.track_training({0: decoder}, counts, n_tokens=100),
        tlb.word_surprisals(decoder, ["the cat"]),
    ]


def test_each_public_result_has_a_table_and_a_figure(every):
    public = {kind for name in tlb.__all__ if isinstance(kind := getattr(tlb, name), type)}
    assert {type(result) for result in every} == {k for k in public if hasattr(k, "to_dataframe")}
    for result in every:
        assert isinstance(result, Result) and len(repr(result)) < 10_000
        assert 1 < result._repr_html_().count("<tr") <= 61
        assert any(axes.lines or axes.images or axes.patches for axes in result.plot().axes)


def test_a_notebook_shows_tokens_as_text(decoder):
    words = tlb.next_words(decoder, [1], k=4)
    texts = list(words.texts)
    for token_id, text in zip(words.token_ids[0], ["<script>", "\n", "$x$", "NA"], strict=True):
        texts[token_id] = text
    words = replace(words, texts=texts)
    cells = re.findall("<td>(.*)</td>", words._repr_html_())
    assert cells[1:] == ['"&lt;script&gt;"', '"\\n"', '"$x$"', '"NA"']
    assert "mathjax_ignore" in words._repr_html_()
    (axes,) = (figure := words.plot()).axes
    assert [text.get_text() for text in axes.texts] == ['"<script>"', '"\\n"', '"$x$"', '"NA"']
    assert [line.get_xdata()[0] for line in axes.lines[-4:]] == words.log_probs[0].tolist()
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error:Glyph")
def test_japanese_is_drawn_with_no_font_on_the_system(folder_of, tmp_path, monkeypatch, caplog):
    fonts = matplotlib.font_manager.fontManager
    own = [font for font in fonts.ttflist if "site-packages" in font.fname]
    monkeypatch.setattr(fonts, "ttflist", own)
    settings = dict(matplotlib.rcParams)
    words = tlb.next_words(tlb.load_model(folder_of("japanese")), "猫", k=26)
    for form in ("pdf", "svg", "png"):
        figure = words.plot(tmp_path / f"words.{form}")
    assert '"電車"' in [text.get_text() for text in figure.findobj(Text)]
    assert re.search(r'id="IPAexGothic-\w+"', (tmp_path / "words.svg").read_text("utf-8"))
    pdf = (tmp_path / "words.pdf").read_bytes()
    assert b"IPAexGothic" in pdf and b"/Type3" not in pdf
    assert np.ptp(matplotlib.image.imread(io.BytesIO((tmp_path / "words.png").read_bytes())))
    assert "No font has" not in caplog.text and dict(matplotlib.rcParams) == settings
