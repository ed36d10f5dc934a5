"""The manual's table of models and methods. `python -m tests.test_families` writes it."""

import re
import tempfile
from pathlib import Path

import pytest

import transformer_lens_bigram as tlb
from tests import zoo
from tests.test_large_models import offloaded

pytestmark = pytest.mark.one_lens
PAGE = Path(__file__).parent.parent / "docs/reference/models.md"
TABLE = re.compile(r"^\| Family \|.*?\n\n", re.MULTILINE | re.DOTALL)
NAMES = {
    "gpt2": "GPT-2",
    "gptj": "GPT-J",
    "neo": "GPT-Neo",
    "neox": "GPT-NeoX",
    "opt": "OPT",
    "bloom": "Bloom",
    "gemma2": "Gemma 2",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "olmo2": "OLMo 2",
    "mixtral": "Mixtral",
    "offloaded": "an offloaded causal model",
    "int8": "a causal model in 8 bits",
    "int4": "a causal model in 4 bits",
    "mamba": "Mamba",
    "bert": "BERT",
    "roberta": "RoBERTa",
    "xlm-r": "XLM-R",
    "camembert": "CamemBERT",
    "distilbert": "DistilBERT",
    "modernbert": "ModernBERT",
    "deberta": "DeBERTa",
    "electra": "ELECTRA's generator",
    "albert": "ALBERT",
    "flaubert": "FlauBERT",
    "convbert": "ConvBERT",
    "headless": "an encoder with no head",
    "t5": "T5's encoder",
}


def random_control(model):
    with tlb.random_weights(model):
        tlb.word_states(model, [["の"]], cache=False)


METHODS = {
    "States and probes": lambda m: tlb.word_states(m, [["の"]], cache=False),
    "Random control": random_control,
    "Sentence scores": lambda m: tlb.score_sentences(m, ["の"]),
    "Next words": lambda m: tlb.next_words(m, [5], pattern="flqk"),
    "Context gradient": lambda m: tlb.context_scores(m, [(5, 9)], [3]),
}


def load(family, folder_of, scratch):
    if family in ("int8", "int4"):
        return tlb.load_model(folder_of("gpt2"), dtype=family)
    if family == "offloaded":
        return tlb.load_model(offloaded(folder_of("gpt2"), scratch, "all"))
    if family == "headless":
        return tlb.load_model(zoo.load_plain(folder_of("bert")).base_model)
    return tlb.load_model(folder_of(family))


def works(method, model):
    try:
        method(model)
    except tlb.InputError:
        return "no"
    return "yes"


def table(folder_of, scratch):
    """Families that support the same methods share a row."""
    rows = {}
    for family, name in NAMES.items():
        model = load(family, folder_of, scratch)
        rows.setdefault(tuple(works(call, model) for call in METHODS.values()), []).append(name)
    cells = [["Family", *METHODS], *([", ".join(names), *row] for row, names in rows.items())]
    header, *lines = (f"| {' | '.join(row)} |\n" for row in cells)
    return "".join([header, "|---" * len(cells[0]), "|\n", *lines, "\n"])


def test_the_manuals_table_is_what_the_models_do(folder_of, tmp_path):
    assert TABLE.search(PAGE.read_text("utf-8"))[0] == table(folder_of, tmp_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = table(lambda name: zoo.save(Path(tempfile.mkdtemp(dir=scratch)), name), scratch)
    PAGE.write_text(TABLE.sub(lambda _: made, PAGE.read_text("utf-8")), "utf-8")
