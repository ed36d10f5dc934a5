"""The inputs of interfaces.py. Each is made when first asked for, outside the timing."""

import lzma
from functools import cached_property
from itertools import islice

import torch
import transformers

import transformer_lens_bigram as tlb

SMOL, MEDIUM = "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2-medium"
PYTHIA = "EleutherAI/pythia-70m"


def saved(result, path):
    result.save(path)
    return path


class Inputs:
    def __init__(self, data, japanese, scratch):
        self.scratch, self.japanese_folder = scratch, japanese
        self.novels, self.kyoto = (
            data / "en_novels_eltec/novels_*",
            data / "ja_wikipedia_kyoto/kyoto_*",
        )
        self.novel, self.lemmas = (
            data / "en_novels_eltec/novels_00.txt.xz",
            data / "wordnet_en/lemmas.txt.xz",
        )
        self.ewt_files = [
            data / f"ud_english_ewt/en_ewt-ud-{s}.conllu.xz" for s in ("train", "dev", "test")
        ]
        self.gsd_files = [
            data / f"ud_japanese_gsd/ja_gsd-ud-{s}.conllu.xz" for s in ("dev", "dev", "test")
        ]
        self.blimp_file = data / "agreement_blimp/distractor_agreement_relational_noun.jsonl.xz"
        self.pair_files, self._made = data / "agreement_marvin_linzen", 0

    def fresh(self, ending=""):
        self._made += 1
        return self.scratch / f"{self._made}{ending}"

    def head_of(self, path, lines):
        with lzma.open(path, "rt", encoding="utf-8") as file:
            (part := self.fresh(".txt")).write_text("".join(islice(file, lines)), "utf-8")
        return part

    def written(self, sentences):
        tlb.write_treebank(sentences, path := self.fresh(".conllu"))
        return path

    def warmed(self, name):
        """The first call on a model makes checks of its own, which the commands' times include."""
        tlb.next_words(model := tlb.load_model(name), [100], pattern="fl")
        return model

    def small_bert(self):
        """Ten times EWT through a real model would time little but that model."""
        torch.manual_seed(0)
        tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
        sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=4, **sizes)
        transformers.BertForMaskedLM(config).save_pretrained(folder := self.fresh())
        tokenizer.save_pretrained(folder)
        return folder

    def copies(self, sentences):
        """Ten of each, with a word changed in each copy, so that no two share their states."""
        return [
            tlb.Sentence([f"{copy}", *s.words[1:]], s.heads, s.labels, s.upos)
            for copy in range(10)
            for s in sentences
        ]

    def saved_results(self, result):
        tlb.save_results(result, folder := self.fresh())
        return folder

    def results(self, model, counts, **options):
        return self.saved_results(tlb.evaluate_next_words(model, counts, **options))

    def whole_table(self):
        """Of gpt2's vocabulary. The weights make no difference to reading it, so they are few."""
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
        model = tlb.load_model(transformers.GPT2LMHeadModel(config), tokenizer="gpt2")
        tlb.save_table(model, path := self.fresh(".parquet"), "fl")
        return path


for _name, _make in {
    "smol": lambda i: i.warmed(SMOL),
    "medium": lambda i: i.warmed(MEDIUM),
    "pythia": lambda i: i.warmed(PYTHIA),
    "pythia_counts": lambda i: tlb.count_bigrams(PYTHIA, i.chapters),
    "table_file": Inputs.whole_table,
    "japanese": lambda i: i.warmed(i.japanese_folder),
    "bert_folder": Inputs.small_bert,
    "bert": lambda i: tlb.load_model(i.bert_folder),
    "lexicon": lambda i: tlb.read_lexicon(i.lemmas),
    "lines": lambda i: i.head_of(i.novel, 100),
    "chapters": lambda i: i.head_of(i.novel, 12_000),
    "counts": lambda i: tlb.count_bigrams(SMOL, i.novels),
    "few_counts": lambda i: tlb.count_bigrams(SMOL, i.chapters),
    "kyoto_counts": lambda i: tlb.count_bigrams(i.japanese_folder, i.kyoto),
    "counts_file": lambda i: saved(i.counts, i.fresh()),
    "few_counts_file": lambda i: saved(i.few_counts, i.fresh()),
    "kyoto_file": lambda i: saved(i.kyoto_counts, i.fresh()),
    "words": lambda i: list(tlb.select_queries(i.counts, n=4000)),
    "phrases": lambda i: [i.words[n : n + 3] for n in range(1000)],
    "pattern": lambda i: tlb.fit_pattern(i.smol, i.counts, steps=1),
    "ewt": lambda i: [tlb.read_treebank(file) for file in i.ewt_files],
    "gsd": lambda i: [tlb.read_treebank(file) for file in i.gsd_files],
    "hundred": lambda i: i.ewt[2][::20][:100],
    "hundred_file": lambda i: i.written(i.hundred),
    "hundred_states": lambda i: tlb.word_states(i.smol, i.hundred),
    "hundred_probes": lambda i: tlb.train_probes(i.smol, *[i.hundred_states] * 2, layers=range(4)),
    "tenfold": lambda i: list(map(i.copies, i.ewt)),
    "tenfold_files": lambda i: list(map(i.written, i.tenfold)),
    "tenfold_states": lambda i: [tlb.word_states(i.bert, part) for part in i.tenfold],
    "tenfold_probes": lambda i: tlb.train_probes(i.bert, *i.tenfold_states[:2]),
    "tenfold_scores": lambda i: i.tenfold_probes.evaluate(i.bert, i.tenfold_states[2]),
    "pairs": lambda i: tlb.read_pairs(i.pair_files),
    "evaluation": lambda i: tlb.evaluate_next_words(i.japanese, i.kyoto_counts),
    "few_report_folder": lambda i: i.results(i.japanese, i.kyoto_counts, n_queries=10),
    "report_folder": lambda i: i.results(i.japanese, i.kyoto_counts),
}.items():
    setattr(Inputs, _name, _property := cached_property(_make))
    _property.__set_name__(Inputs, _name)
