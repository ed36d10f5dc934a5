"""Every form of lexicon gives the same lemmas."""

import gzip

import pytest

import transformer_lens_bigram as tlb

LEMMAS = {"new_york", "null", "猫"}
FORMS = {
    "list.txt": "new_york\nnull\n猫",
    "typed.txt": "\ufeff# mine\r\nNew York \r\n\r\nＮＵＬＬ\r\n猫\r\n",
    "sheet.csv": '"New York",\n"null",\n猫,\n',
    "remarks.txt": "New York # a city, and a state\nnull\t# none\n猫\u3000＃ねこ\n",
    "array.json": '["New York", "null", "\\u732b"]',
    "indented.json": '[\n  "New York",\n  "null",\n  "猫"\n]\n',
    "omw.tab": (
        "# Test\tjpn\n00000001-n\tjpn:lemma\tNew York\n00000001-n\tjpn:def\t0\ta city\n"
        "00000002-a\tlemma\tnull\n00000002-a\tjpn:exe\t0\tx\n00000003-n\tjpn:lemma\t猫\n"
    ),
    "wnjpn-ok.tab.gz": "00000001-n\tnew_york\thand\n00000002-a\tnull\tmono\n00000003-n\t猫\thand\n",
    "index.noun": (
        "  1 A licence line.  \n  2   \nnew_york n 1 0 1 0 00000001  \n"
        "null n 1 1 @ 1 0 00000002  \n猫 n 1 0 1 0 00000003  \n"
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms(tmp_path, name):
    content = FORMS[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert tlb.read_lexicon(tmp_path / name).lemmas == LEMMAS


@pytest.mark.parametrize(
    ("row", "lemmas"),
    [
        *((row, {"the"}) for row in ("the # article", "the\t3", "the,3", "the;det", "the|det")),
        ('"the","det"', {"the"}),
        ("the/S", {"the"}),
        *((f"the{rest}", {"the"}) for rest in (" DET", " (article)", "# article", " // article")),
        *((row, {"猫"}) for row in ("猫（ねこ）", "猫＃ねこ", "猫\u3000NOUN", "猫\tねこ")),
        *((row, {row.lower().replace(" ", "_")}) for row in ("Henry V", "C# major", "pop art")),
        ("colo(u)r", {"colo(u)r"}),
        ("山田_太郎", {"山田_太郎"}),
        ("ガー ガー", {"ガー_ガー"}),
        ("catch 22", {"catch", "catch_22"}),
        *((row, {row.lower()}) for row in ("C#", "1,000", "AC/DC", "king,_jr.")),
        ('"well, well"', {"well,_well"}),
    ],
)
def test_a_word_is_kept_whatever_follows_it(tmp_path, row, lemmas):
    (tmp_path / "words").write_text(f"cat\n{row}\ndog\n")
    assert tlb.read_lexicon(tmp_path / "words").lemmas == {"cat", "dog"} | lemmas


def test_utf_16_from_a_spreadsheet(tmp_path):
    (tmp_path / "words").write_text(FORMS["list.txt"], "utf-16")
    assert tlb.read_lexicon(tmp_path / "words", encoding="utf-16").lemmas == LEMMAS
    with pytest.raises(tlb.InputError, match="utf-16 as --lexicon-encoding"):
        tlb.read_lexicon(tmp_path / "words")


def test_a_princeton_folder_gives_its_indexes_only(tmp_path):
    (tmp_path / "index.noun").write_text(FORMS["index.noun"], "utf-8")
    (tmp_path / "index.verb").write_text("purr v 1 0 1 0 00000004\n")
    (tmp_path / "index.sense").write_text("purr%2:32:00:: 00000004 1 0\n")
    assert tlb.read_lexicon(tmp_path).lemmas == LEMMAS | {"purr"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\t3\ndog\t4\n", "line 1: this has several columns"),
        ("00000001-n\tjpn:lemma\t猫\n00000002-n\tjpn:lemma\n", "line 2: expected a synset"),
        ("cat n 1 0 1 0 1\ndog\n", "line 2: this is no row"),
        ("a\nb\nc\nd\n3\tcat\n", "line 5: this has several columns"),
        *(
            (f"cat\n{row}\ndog\n", "line 2: .* or a word and a remark")
            for row in ("猫\u3000ねこ", "猫 ねこ", "the  article", "the: article", "the - article")
        ),
        ("1. the\n2. cat\n", "line 1: this has several columns"),
        ("- the\n- cat\n", "line 1: this has several columns"),
        ("the, cat, dog\n", "line 1: this has several columns"),
        ('[\n["cat", "noun"]]', "line 2: this JSON is no array of words"),
        ('// mine\n["cat"]', "line 1: this is not valid JSON"),
        ('{"cat": 3}', "no array of words"),
        ("the 0.056\ncat 0.001\n", "several columns"),
        ("3\ncat/S\ndog/SM\nthe\n", "line 2.*flags"),
        ("\n# nothing\n", "holds no words"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "words").write_text(content, "utf-8")
    with pytest.raises(tlb.InputError, match=message):
        tlb.read_lexicon(tmp_path / "words")


def test_a_lexicon_of_the_wn_library(tmp_path, monkeypatch):
    import wn

    entries = "".join(
        f'<LexicalEntry id="w{i}"><Lemma writtenForm="{word}" partOfSpeech="n"/>'
        f'<Sense id="s{i}" synset="y"/></LexicalEntry>'
        for i, word in enumerate(["New York", "null", "猫"])
    )
    (tmp_path / "tiny.xml").write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE LexicalResource SYSTEM '
        '"http://globalwordnet.github.io/schemas/WN-LMF-1.1.dtd">\n<LexicalResource>'
        '<Lexicon id="omw-tiny" label="Tiny" language="ja" email="none" license="MIT" version="1">'
        f'{entries}<Synset id="y" ili="" partOfSpeech="n"/></Lexicon></LexicalResource>',
        "utf-8",
    )
    monkeypatch.setattr(wn.config, "_data_directory", wn.config._data_directory)
    wn.config.data_directory = tmp_path
    wn.add(tmp_path / "tiny.xml", progress_handler=None)
    for identifier in ("omw-tiny", "omw-tiny:1", "wn:omw-tiny"):
        assert tlb.read_lexicon(identifier).lemmas == LEMMAS
    with pytest.raises(tlb.InputError, match="python -m wn download omw-ja"):
        tlb.read_lexicon("omw-ja")
    with pytest.raises(tlb.InputError, match=r"wn\.add"):
        tlb.read_lexicon(tmp_path / "tiny.xml")
