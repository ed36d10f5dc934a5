"""Reading corpora in every form, and counting them."""

import bz2
import gc
import gzip
import html
import itertools
import json
import lzma
import textwrap
import unicodedata
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests.corpus_oracle import as_counter, encode, pair_counts, sample_lines
from tests.test_faults import finishes
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.corpus import count_job
from transformer_lens_bigram.corpus.gathering import gather_counts
from transformer_lens_bigram.corpus.reading import text, wrapping
from transformer_lens_bigram.corpus.segmenting import load_segmenter
from transformer_lens_bigram.model.tokens.words import WordForms

LINES = [*sample_lines(60), "café 猫 が 鳴く"]
TEXT = "\n".join(LINES) + "\n"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


@pytest.fixture(scope="module")
def tokenizer(folder_of):
    return hf.AutoTokenizer.from_pretrained(folder_of("gpt2"))


@pytest.fixture
def count(tokenizer, tmp_path):
    def of(content, name="corpus.txt", tokenizer=tokenizer, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tlb.count_bigrams(tokenizer, tmp_path / name, **options)

    return of


@given(
    lines=st.lists(st.text("ab c猫\t", max_size=12), min_size=1, max_size=30),
    block=st.integers(1, 40),
)
def test_counts_equal_a_plain_loop_whatever_the_block_sizes(
    tokenizer, tmp_path_factory, lines, block
):
    path, lines = tmp_path_factory.mktemp("text") / "corpus.txt", [*lines, "a"]
    path.write_bytes("\r\n".join(lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformer_lens_bigram.storage.lines._BLOCK_BYTES", block)
        patch.setattr(text, "_BLOCK_CHARACTERS", block)
        patch.setattr(count_job, "_FEWEST_TO_MERGE", block)
        counts = tlb.count_bigrams(tokenizer, path)
    encoded = encode(tokenizer, lines)
    assert as_counter(counts) == pair_counts(encoded)
    assert (counts.tokens, counts.lines) == (sum(map(len, encoded)), len(encoded))


def test_no_pair_crosses_a_line_or_holds_a_special_token(count, shared_model):
    shared_model.to_tokens("so that the tokenizer is left with truncation on")
    counts = count("the cat\nNew York<|endoftext|>high\n" + "cat " * 200, tokenizer=shared_model)
    pairs = counts.to_dataframe()[["first", "second", "count"]].to_numpy().tolist()
    assert pairs == [
        [" cat", " cat", 198],
        *sorted(pairs[1:], key=lambda p: counts.texts.index(p[0])),
    ]
    assert {tuple(p[:2]) for p in pairs[1:]} == {("the", " cat"), ("New", " York"), ("cat", " cat")}
    assert counts.unknown == 0


JSON_LINES = "".join(
    json.dumps({"id": 1, "text": "\n".join(LINES[i : i + 9])}) + "\n" for i in range(0, 61, 9)
)
FORMS = {
    "crlf.txt": TEXT.replace("\n", "\r\n"),
    "cr.txt": TEXT.replace("\n", "\r"),
    "bom.txt": "\ufeff" + TEXT,
    "padded.txt": "\n\n " + TEXT.replace("\n", " \t\n\n"),
    "unbreakable.txt": TEXT.replace(" ", "\xa0"),
    "unended.txt": TEXT.strip(),
    "decomposed.txt": unicodedata.normalize("NFD", TEXT),
    "a.txt.gz": gzip.compress(TEXT.encode()),
    "a.txt.xz": lzma.compress(TEXT.encode()),
    "a.txt.bz2": bz2.compress(TEXT.encode()),
    "a.jsonl": JSON_LINES + '\n{"text": null}\n',
    "a.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "wiki_00": "\n" + JSON_LINES,
    "wiki_02": json.dumps({"id": 1, "url": "", "title": "", "text": TEXT.replace("é", "&#233;")}),
    "wiki_01": f'<doc id="1" url="u" title="A &amp; B">\nA &amp; B\n\n{TEXT}</doc>\n',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_counts(count, tokenizer, name):
    assert as_counter(count(FORMS[name], name)) == pair_counts(encode(tokenizer, LINES))


def test_parquet_data_sets_folders_and_globs(tokenizer, tmp_path, monkeypatch):
    expected = pair_counts(encode(tokenizer, LINES))
    pd.DataFrame({"body": LINES[:20]}).to_parquet(tmp_path / "train-0.parquet")
    pd.DataFrame({"body": LINES[20:]}).to_parquet(tmp_path / "train-1.parquet")
    (tmp_path / "README.txt").write_text("not the corpus")
    monkeypatch.chdir(tmp_path)
    for sources in (tmp_path, "train-*", ["train-0.parquet", tmp_path], f"hf:{tmp_path}::train"):
        assert as_counter(tlb.count_bigrams(tokenizer, sources, column="body")) == expected
    for source in (tmp_path, f"hf:{tmp_path}"):
        with pytest.raises(tlb.InputError, match=r"no column 'text'.*body.*--column"):
            tlb.count_bigrams(tokenizer, source)
    with pytest.raises(tlb.InputError, match="NAME:CONFIG:SPLIT"):
        tlb.count_bigrams(tokenizer, f"hf:{tmp_path}::absent")


def test_wikitext_becomes_prose(count):
    marked = (
        " \n = The Cat = \n \n = = Life = = \n"
        ' The cat \'s well @-@ known dogs ( 1 @,@ 200 here ) , " the pack " , cost $ 3 @.@ 5 . \n'
        " It is <unk> high . \n"
    )
    prose = 'The cat\'s well-known dogs (1,200 here), "the pack", cost $3.5.\nIt is\nhigh.'
    assert as_counter(count(marked)) == as_counter(count(prose))
    assert as_counter(count(marked, markup="none")) != as_counter(count(prose))
    assert [count(text).sources[0]["markup"] for text in (marked, prose)] == ["wikitext", "none"]
    assert count("= a =\nthe cat, a dog. Then more.").lines == 2


def test_another_encoding_is_read_only_when_named(count):
    content = "a b\nc d\n猫が鳴く\n"
    for encoding in ("cp932", "utf-16"):
        assert as_counter(count(content.encode(encoding), encoding=encoding)) == as_counter(
            count(content)
        )
    with pytest.raises(tlb.InputError, match=r"corpus.txt, line 3.*--encoding"):
        count(content.encode("cp932"))


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("a b".encode("utf-16-le"), "a.txt", {}, "--encoding"),
        ("a", "a.txt", {"encoding": "sjis9"}, "Unknown encoding"),
        (gzip.compress(TEXT.encode())[:-40], "a.gz", {}, "a.gz.*whole"),
        ('{"text": "a"}\n{"text": \n', "a.jsonl", {}, "a.jsonl, line 2.*one JSON object"),
        ('{"text": "a"}\n{"text": 3}\n', "a.jsonl", {}, "line 2.*int, not text"),
        ("text\na b", "a.csv", {}, "a table"),
        ("a b", "a.parquet", {}, "not a whole Parquet"),
        ("\n \n", "a.txt", {}, "no text"),
        ("a", "a.txt", {"segment": "mecab"}, "Unknown segmenter"),
        ("a", "a.txt", {"segment": lambda line: [(line, "noun")]}, "list of strings"),
        (b"\x28\xb5\x2f\xfd broken", "a.zst", {}, "a.zst.*whole"),
        ("a b".encode("utf-16"), "a.txt", {}, "It is UTF-16: give utf-16 as --encoding"),
        (LFS_POINTER, "a.txt.xz", {}, "Git LFS pointer.*git lfs pull"),
        (LFS_POINTER, "a.parquet", {}, "Git LFS pointer.*git lfs pull"),
        ("{\\rtf1\\ansi the cat}", "a.txt", {}, "Rich Text.*plain text"),
        ('[{"text": "a"}]', "a.json", {}, "JSON array.*one object on each line"),
        ('[\n  {\n    "text": "a"\n  }\n]', "a.txt", {}, "JSON array"),
        ('["the cat", "a dog"]', "a.txt", {}, "JSON array"),
        ('{"text": "a\n{"text": "b"}', "a.txt", {}, "line 1.*one JSON object"),
        ("<!DOCTYPE html>\n<p>Not found</p>", "a.txt", {}, "HTML or XML"),
        ("a\nb\0c", "a.txt", {}, "line 2: there is a zero byte"),
    ],
    ids=range(21),
)
def test_bad_input(count, content, name, options, message):
    with pytest.raises(tlb.InputError, match=message):
        count(content, name, **options)


def test_an_overlong_line_is_refused_with_the_limit(count):
    with pytest.raises(tlb.InputError, match=r"line 2 is longer than the limit of 10,000,000"):
        count("a\n" + "ab " * 4_000_000)


def test_japanese_is_lower_cased_and_unknowns_are_set_apart(count, folder_of):
    counts = count("新しいCPUを買う\n鯨を見る", tokenizer=folder_of("japanese"))
    pairs = set(counts.to_dataframe()[["first", "second"]].itertuples(index=False, name=None))
    assert pairs == {
        (" ", "新しい"),
        ("新しい", "cpu"),
        ("cpu", "を"),
        ("を", "買う"),
        ("を", "見る"),
    }
    assert counts.unknown_share == pytest.approx(1 / 9)
    assert count("CPUを", tokenizer=folder_of("japanese"), lowercase=False).unknown == 1


def test_segmenters(count, folder_of, tmp_path):
    folder = folder_of("japanese")
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
    expected = pair_counts([pieces.encode("世界 の 本 を 買う")])
    (tmp_path / "cut.py").write_text(
        "def cut(line):\n    return '世界 の 本 を 買う'.split()\n", "utf-8"
    )
    for segment in ("fugashi", lambda line: "世界 の 本 を 買う", f"{tmp_path}/cut.py:cut"):
        assert as_counter(count("世界の本を買う", tokenizer=folder, segment=segment)) == expected


def test_a_vocabulary_of_segmented_text_demands_a_segmenter(count, tmp_path):
    from tokenizers import SentencePieceBPETokenizer

    trained = SentencePieceBPETokenizer()
    trained.train_from_iterator(["世界 学校 電車 買う 見る"] * 9, show_progress=False)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, unk_token="<unk>")
    with pytest.raises(tlb.InputError, match="--segment"):
        count("世界学校", tokenizer=tokenizer)
    counts = count("世界学校電車", tokenizer=tokenizer, segment="fugashi")
    assert set(tlb.select_queries(counts).tokens) == {" 世界", " 学校"}


def test_a_tokenizer_that_segments_by_itself(count, tmp_path):
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] 世界 の 電 ##車 を 見る"
    (tmp_path / "vocab.txt").write_text(pieces.replace(" ", "\n"), "utf-8")
    tokenizer = hf.BertJapaneseTokenizer(
        str(tmp_path / "vocab.txt"),
        word_tokenizer_type="mecab",
        mecab_kwargs={"mecab_dic": "unidic_lite"},
    )
    counts = count("世界の電車を見る", tokenizer=tokenizer)
    assert as_counter(counts) == pair_counts([range(5, 11)])
    assert tlb.select_queries(counts, lexicon=tlb.Lexicon.of(["電", "車"])).tokens == ["電"]
    assert counts.forms.joined(7, 8) == "電車"


def test_sentences_end_at_stops_but_not_in_numbers_or_titles():
    tokens = ["Hi", " Mr", ".", " Fox", ".", " 3", ".", "5", '!"', " 猫", "。」", "本", "?", "山"]
    texts = sorted(set(tokens))
    ends = WordForms(texts).sentence_ends(np.array([*map(texts.index, tokens), -1]))
    assert ends.nonzero()[0].tolist() == [4, 8, 10, 12, 14]


def test_counts_save_load_and_add(count, tmp_path, shared_model, folder_of):
    whole, path = count(TEXT), tmp_path / "saved"
    count("\n".join(LINES[:30])).save(path)
    sum([tlb.load_counts(path), count("\n".join(LINES[30:]))]).save(path)
    loaded = tlb.load_counts(path, shared_model)
    assert as_counter(loaded) == as_counter(whole)
    assert (loaded.tokens, loaded.lines) == (whole.tokens, whole.lines)
    ids = [[i for block in c.token_files[0].blocks() for i in block] for c in (loaded, whole)]
    assert ids[0] == ids[1]

    other = count("猫", tokenizer=folder_of("japanese"))
    for unlike in (other, count(TEXT, lowercase=True)):
        with pytest.raises(tlb.InputError, match="cannot be added"):
            whole + unlike
    other.save(path)
    with pytest.raises(tlb.InputError, match="Count the corpus again"):
        tlb.load_counts(path, shared_model)
    with pytest.raises(tlb.InputError, match="belongs to other counts"):
        list(loaded.token_files[0].blocks())
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(tlb.InputError, match="as bigram counts: it is missing, cut short"):
        tlb.load_counts(path)


def test_kept_tokens_go_with_their_counts(count):
    counts = count(TEXT)
    path = counts.token_files[0].path
    assert path.exists()
    del counts
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize("size", [2**16 - 1, 2**16, 300_000])
def test_the_last_ids_of_a_large_vocabulary(size):
    tally = count_job._Tally(size, [])
    tally.add(np.array([size - 1, size - 2, size - 1, -1, 0, size - 1, -1], np.int32))
    expected = {(size - 1, size - 2): 1, (size - 2, size - 1): 1, (0, size - 1): 1}
    assert dict(tally.merged().todok().items()) == expected


def test_a_glob_gives_the_same_counts_beside_saved_ones(tokenizer, count, tmp_path, caplog):
    first = count(TEXT)
    first.save(tmp_path / "all.counts")
    (tmp_path / "README.txt").write_text("not the corpus")
    (tmp_path / "twin.txt").write_text(TEXT, "utf-8")
    again = gather_counts(tokenizer, f"{tmp_path}/*")
    assert again.digest == first.digest and repr(again).endswith("corpus.txt")
    assert "README.txt" in caplog.text and "(twin.txt): exact copies" in caplog.text


def test_text_that_counts_hold_already_is_refused(count, tmp_path, folder_of, capsys):
    first, second = count("the cat", "a.txt"), count("New York", "b.txt")
    first.save(saved := tmp_path / "saved")
    moved = count(gzip.compress(b"the cat\r\n"), "c.txt.gz")
    for left, right in (
        (first, tlb.load_counts(saved)),
        (first + second, second),
        (tlb.load_counts(saved), moved),
    ):
        with pytest.raises(tlb.InputError, match=r"same text as .*counted twice"):
            left + right
    with pytest.raises(tlb.InputError, match=r"c.txt.gz has the same text as .*a.txt"):
        tlb.count_bigrams(folder_of("gpt2"), tmp_path)
    sums = [saved, tmp_path / "both", tmp_path / "again"]
    commands = (
        ["count", folder_of("gpt2"), old, tmp_path / "b.txt", "--out", new]
        for old, new in pairwise(sums)
    )
    assert [main(list(map(str, command))) for command in commands] == [0, 1]
    saved = sums[1]
    assert "counted twice" in capsys.readouterr().err
    assert tlb.load_counts(saved).digest == (first + second).digest


def test_other_columns_and_empty_files_are_no_repeats(count, tokenizer, tmp_path):
    row = json.dumps({"text": "the cat", "summary": "New York"})
    both = count(row, "a.jsonl") + count(row, "a.jsonl", column="summary")
    assert as_counter(both) == pair_counts(encode(tokenizer, ["the cat", "New York"]))
    (tmp_path / "b.txt").write_text("\n")
    (tmp_path / "c.txt").write_text("\n\n")
    assert tlb.count_bigrams(tokenizer, tmp_path).lines == 1


def test_counts_with_no_hashes_add_but_not_to_their_own_text(count, tokenizer):
    old, lines = tlb.load_counts(Path(__file__).parent / "formats/1/counts"), sample_lines(40)
    others = sample_lines(40, seed=1)
    new = count("\n".join(others))  # under the name that the old counts record
    assert as_counter(old + new) == pair_counts(encode(tokenizer, lines + others))
    own = count("\n".join(lines))
    for left, right in ((old, replace(old)), (own, old), (old + new, old), (old + new, own)):
        with pytest.raises(tlb.InputError, match="counted twice"):
            left + right


def held_at(path):
    counts = tlb.load_counts(path)
    blocks = counts.token_blocks() if counts.token_files else []
    return counts.digest, [token for block in blocks for token in block]


@pytest.mark.parametrize("keep_tokens", [True, False])
def test_a_kill_at_any_step_leaves_counts_with_their_tokens(count, tmp_path, keep_tokens):
    old, new = count("the cat"), count("New York high", keep_tokens=keep_tokens)
    outcomes = []
    for steps in itertools.count():
        (folder := tmp_path / str(steps)).mkdir()
        old.save(path := folder / "counts")
        before = held_at(path)
        finished = finishes(lambda path=path: new.save(path), steps)
        outcomes.append(held_at(path))
        tlb.load_counts(path).save(path)
        assert held_at(path) == outcomes[-1]
        assert len(list(folder.glob("*tokens*"))) == bool(outcomes[-1][1])
        if finished:
            break
    assert outcomes[-1][0] == new.digest and bool(outcomes[-1][1]) == keep_tokens
    assert outcomes[0] == before
    assert all(outcome in (before, outcomes[-1]) for outcome in outcomes)


def test_saving_with_no_tokens_removes_the_old_ones(count, tmp_path):
    counts = count(TEXT)
    counts.save(tmp_path / "saved")
    assert (tmp_path / "saved.tokens.parquet").exists()
    replace(counts, token_files=()).save(tmp_path / "saved")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus.txt", "saved"]


@pytest.fixture
def read(tmp_path):
    def lines_of(content, name="corpus.txt", **options):
        (tmp_path / name).write_text(content, "utf-8")
        blocks = text.TextReader(**options).blocks([tmp_path / name])
        return [line for block in blocks for line in block]

    return lines_of


PARAGRAPHS = [
    " ".join(sample_lines(5, seed)).replace("fox lazy", "fox-like--lazy") for seed in range(80)
]
WRAPPED = [textwrap.fill(paragraph, 70) for paragraph in PARAGRAPHS]


def test_wrapped_prose_gives_the_clean_counts(count, caplog):
    heading = "CHAPTER I\nThe Cat\n\n"
    counts = count(heading + "\n\n".join(WRAPPED))
    assert counts.sources[0]["markup"] == "wrapped" and "hard-wrapped" in caplog.text
    assert counts.digest == count(heading + "\n".join(PARAGRAPHS)).digest
    assert count("\n\n".join(WRAPPED), markup="none").lines > 2 * len(PARAGRAPHS)


@given(block=st.integers(1, 500), stretch=st.integers(60, 200))
def test_paragraphs_are_whole_wherever_blocks_end(tmp_path_factory, block, stretch):
    (path := tmp_path_factory.mktemp("text") / "a.txt").write_text("\n\n".join(WRAPPED))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformer_lens_bigram.storage.lines._BLOCK_BYTES", block)
        patch.setattr(wrapping, "_STRETCH_LINES", stretch)
        assert list(text.TextReader().blocks([path])) == [PARAGRAPHS]


def test_wrapped_records_and_wrapped_japanese(read):
    records = [json.dumps({"text": paragraph.replace("\n", "\r\n")}) for paragraph in WRAPPED]
    assert read("\n".join(records), "a.jsonl") == PARAGRAPHS
    japanese = ["猫は1945年に新しいCPUを買い、電車で学校へ行った。" * n for n in range(2, 9)]
    wrapped = "\n\n".join(textwrap.fill(paragraph, 25) for paragraph in japanese)
    assert read(wrapped) == japanese


@pytest.mark.parametrize("speeches", [6, 20])
def test_wrapped_fiction_with_much_dialogue(read, speeches):
    story = [p for narration in PARAGRAPHS[:30] for p in (narration, *['"Who is it?"'] * speeches)]
    wrapped = [textwrap.fill(paragraph, 70) for paragraph in story]
    assert read("\n\n".join(wrapped)) == read("\n\n".join(story)) == story
    with pytest.raises(tlb.InputError, match="no blank lines"):
        read("\n".join(wrapped))


def test_captions_are_told_from_a_record_for_each_wrapped_line(read):
    def records(lines):
        return "\n".join(json.dumps({"text": line}) for line in lines)

    start = "a small dog runs along the river near the"
    ends = ["mill", "old mill", "mill.", "old stone mill", "old stone mill today"]
    captions = [f"{start} {end}" for end in ends] * 20
    assert read(records(captions), "a.jsonl") == read("\n".join(captions)) == captions
    with pytest.raises(tlb.InputError, match="hard-wrapped"):
        read(records("\n".join(WRAPPED).split("\n")), "a.jsonl")


SHORT_ENDED = [p for p in WRAPPED if len(p.rpartition("\n")[2]) < 45]


@pytest.mark.parametrize(
    "layout",
    ["\n".join(SHORT_ENDED), "\n".join(SHORT_ENDED).replace("\n", "\n\n")],
    ids=["no blank lines", "double spacing"],
)
def test_wrapping_with_unmarked_paragraphs_needs_its_option(read, layout):
    with pytest.raises(tlb.InputError, match=r"hard-wrapped.*--markup wrapped.*--markup none"):
        read(layout)
    assert read(layout, markup="wrapped") == [PARAGRAPHS[WRAPPED.index(p)] for p in SHORT_ENDED]


def test_wrapping_in_parts_or_with_cut_words_is_refused(read):
    parts = ["\n\n".join(WRAPPED * 12), "\n".join(sample_lines(5000))]
    for mixed in (parts, parts[::-1]):
        with pytest.raises(tlb.InputError, match="only in parts"):
            read("\n\n".join(mixed))
    with pytest.raises(tlb.InputError, match="hyphen"):
        read("\n\n".join(paragraph.replace("\n", " un-\n") for paragraph in WRAPPED))


@pytest.mark.parametrize(
    "lines",
    [
        ["the old farmer near the young guards laughs"] * 40,
        ["The old farmer near the young guards laughs."] * 40,
        ["And still the kettle mutters on the stove,"] * 3
        + ["The cat asleep beneath it all the day."],
        ["猫は新しい本を買い、電車で学校へ行った。"] * 40,
    ],
    ids=["no marks", "sentences", "verse", "japanese"],
)
def test_lines_of_like_length_are_not_taken_for_wrapping(read, lines):
    assert read("\n\n".join(["\n".join(lines)] * 3)) == lines * 3


@pytest.mark.parametrize("escape", [str, html.escape])
def test_wikiextractors_tags_leave_the_prose(read, escape):
    marked = escape(
        'red<br>wood and <ins>new</ins> <a href="a%20b">oak</a>s<ref name=x>p. 3</ref> <br />'
        "if a<b and c>d, see ?a=1&copy=2"
    )
    prose = ["red", "wood and new oaks", "if a<b and c>d, see ?a=1&copy=2"]
    assert read(f'<doc id="1" url="u" title="T">\nT\n\n{marked}\n</doc>') == prose
    record = {"id": "1", "url": "wiki?curid=1", "title": "T", "text": f"T\n\n{marked}"}
    assert read(json.dumps(record), "a.jsonl") == prose


def test_other_json_lines_are_read_as_written(read):
    written = "see ?a=1&copy=2 or &amp; and <b>this</b>"
    record = {"id": "1", "url": "wiki/T", "title": "T", "text": written}
    assert read(json.dumps(record), "a.jsonl") == [written]


def test_fugashi_takes_a_line_of_a_million_characters(count, folder_of):
    counts = count("世界の本を買う。" * 127_500, tokenizer=folder_of("japanese"), segment="fugashi")
    one = count("世界の本を買う。", tokenizer=folder_of("japanese"), segment="fugashi")
    assert (counts.lines, counts.tokens) == (1, 127_500 * one.tokens)
    assert counts.matrix.sum() == counts.tokens - 1
    unbroken = "世界の本" * 6000
    assert load_segmenter("fugashi")(f"{unbroken}\0猫").replace(" ", "") == f"{unbroken}猫"
