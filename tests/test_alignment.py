"""Matching tokens to words by their spelling gives what the tokenizer's own offsets give."""

import pytest
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary
from transformer_lens_bigram.treebank import alignment

pytestmark = [pytest.mark.pretrained, pytest.mark.one_lens]

WORDS = "लड़कों ने किताबें पढ़ीं । ば げ 抜い ＵＳＢ café İzmir 🥬 n't the , ﬁn".split()  # noqa: SIM905


@pytest.fixture(scope="module", params=["gpt2", "google-bert/bert-base-cased"])
def vocabulary(request):
    tokenizer = hf.AutoTokenizer.from_pretrained(request.param)
    return Vocabulary(tokenizer, len(tokenizer))


def test_spelling_agrees_with_offsets(vocabulary, monkeypatch):
    sentences = []

    @given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=8))
    def collect(words):
        sentences.append(tlb.Sentence(words))

    collect()
    expected = list(alignment.align(vocabulary, sentences))
    monkeypatch.setattr(vocabulary.cutter(literal=True), "_core", None)
    pairs = list(zip(alignment.align(vocabulary, sentences), expected, strict=True))
    aligned = [(ours, theirs) for ours, theirs in pairs if not isinstance(ours, str)]
    assert len(aligned) > 0.7 * len(pairs)  # a run of unknown tokens can be beyond telling apart
    assert all((ours.ranges == theirs.ranges).all() for ours, theirs in aligned)
