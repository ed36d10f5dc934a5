"""Reading treebanks from files and by name."""

import gzip
import io
import lzma
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import transformer_lens_bigram as tlb
from transformer_lens_bigram.probing.analysis.trees import tree_distances
from transformer_lens_bigram.treebank.sentence import as_sentences

pytestmark = pytest.mark.one_lens


def rows(*words):
    """From `id form head [upos [misc]]`, with | between the fields."""
    fields = ([*word.split("|"), "_", "_"] for word in words)
    return "\n".join(
        f"{n}\t{form}\t_\t{upos}\t_\t_\t{head}\tdep\t_\t{misc}"
        for n, form, head, upos, misc, *_ in fields
    )


OWLS = "# sent_id = owls\n" + rows(
    "1|Owls|4",
    "2-3|don't|_",
    "2|do|4",
    "3|n't|4",
    "4|knit|0|VERB|SpaceAfter=No",
    "5|,|6|PUNCT",
    "6|moths|4",
    "6.1|knit|_",
    "7|neither|6",
)
CAFE = rows("1-2|du|_", "1|de|3", "2|le|3", "3|café|0", "4|10 000|3", "5|#|3|SYM")
TWO = f"{OWLS}\n\n{CAFE}\n\n"


@pytest.fixture
def read(tmp_path):
    def from_content(content, name="bank.conllu", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tlb.read_treebank(tmp_path / name, **options)

    return from_content


def content(sentences):
    return [(s.words, s.heads, s.labels, s.upos, s.text, s.spans) for s in sentences]


def test_multiword_tokens_and_empty_nodes(read):
    (owls,) = read(OWLS)
    assert owls.words == ["Owls", "do", "n't", "knit", ",", "moths", "neither"]
    assert owls.heads == [4, 4, 4, 0, 6, 4, 6]
    assert read(OWLS, spaced=True)[0].text == "Owls do n't knit , moths neither"
    assert owls.text == "Owls don't knit, moths neither"
    assert [owls.text[start:end] for start, end in owls.spans] == owls.words
    assert (tree_distances(owls.heads) == 1).sum() == 2 * 6
    assert tree_distances(owls.heads)[0, 6] == 3


def test_the_words_of_a_contraction_share_it(read):
    (cafe,) = read(CAFE)
    assert [cafe.text[start:end] for start, end in cafe.spans] == [
        "du",
        "du",
        "café",
        "10 000",
        "#",
    ]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.conllu", "\ufeff" + TWO.replace("\n", "\r\n")),
        ("a.conllu", "\n\n" + TWO.replace("\n", " \t\n").replace("é", "e\u0301")),
        ("a.conllu", f"{OWLS}\n{CAFE}"),
        ("a.conllu.gz", gzip.compress(TWO.encode())),
        ("a.conllu.xz", lzma.compress(TWO.encode())),
    ],
    ids=["windows", "untidy", "joined", "gz", "xz"],
)
def test_a_file_as_people_save_it(read, name, saved):
    assert content(read(saved, name)) == content(read(TWO))


def test_conll_u_plus_names_its_columns(read, tmp_path):
    def rearranged(line):
        cells = line.split("\t")
        return "\t".join(["*", *(cells[n] for n in (0, 1, 7, 6, 3, 9))]) if cells[1:] else line

    declared = "# global.columns = OWL:MWE ID FORM DEPREL HEAD UPOS MISC\n"
    text = declared + "\n".join(map(rearranged, f"{OWLS}\n{CAFE}".split("\n")))
    assert content(read(text, "a.conllup")) == content(tlb.read_treebank(tmp_path))
    assert content(tlb.read_treebank(tmp_path)) == content(read(TWO))
    with pytest.raises(tlb.InputError, match=r"line 1: .* Plus file has no column HEAD"):
        read("# global.columns = ID FORM UPOS\n1\tOwls\tNOUN\n")


def test_blanked_sentences_are_left_out_and_counted(read, tmp_path, caplog):
    blanked, real = rows("1|_|0", "2|_|1", "3|.|1"), rows("1|Sign|0", "2|_|1")
    kept = read("\n\n".join([OWLS, blanked, CAFE, blanked, real]))
    assert [sentence.words[0] for sentence in kept] == ["Owls", "de", "Sign"]
    assert "Left out 2 of 5 sentences" in caplog.text and "sentence 2" in caplog.text
    (tmp_path / "withheld.conllu").write_text(blanked)
    assert content(tlb.read_treebank(tmp_path)) == content(kept)


def test_a_file_is_read_once(read, tmp_path):
    once = read(TWO)
    (tmp_path / "link.conllu").symlink_to(tmp_path / "bank.conllu")
    sources = [tmp_path / "bank.conllu", tmp_path / "link.conllu", tmp_path]
    assert content(tlb.read_treebank(sources)) == content(once)


def test_another_encoding(read):
    text = rows("1|猫|0")
    assert read(text.encode("cp932"), encoding="cp932")[0].words == ["猫"]
    with pytest.raises(tlb.InputError, match=r"bank\.conllu.*--encoding"):
        read(text.encode("cp932"))


def test_conll_x_finds_punctuation_without_upos(read):
    (sentence,) = read(
        rows("1|``|2|``", "2|Go|0|VB", "3|-LRB-|2|-LRB-", "4|$|2|$", "5|。|2|記号"), "a.conll"
    )
    assert sentence.punctuation == [True, False, True, False, True]
    assert read(rows("1|5|2|CD", "2|%|0|NN"))[0].punctuation == [False, False]
    assert read(CAFE)[0].punctuation == [False] * 5


@pytest.mark.parametrize(
    ("heads", "cause"),
    [
        ("0 1 0", "2 words have head 0"),
        ("2 1 0", "cycle"),
        ("0 4 1", "outside"),
        ("0 -1 1", "outside"),
        ("0 _ 1", "head"),
        ("0 2 1", "cycle"),
    ],
)
def test_a_bad_tree_is_named(read, heads, cause, caplog):
    bad = "# sent_id = bad\n" + rows(*(f"{n}|w|{head}" for n, head in enumerate(heads.split(), 1)))
    with pytest.raises(
        tlb.InputError, match=rf'bank\.conllu, line 13, sentence 2 \("bad"\).*{cause}'
    ):
        read(f"{OWLS}\n\n{bad}")
    assert len(read(f"{OWLS}\n\n{bad}", skip_invalid=True)) == 1
    assert "Left out 1 invalid" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OWLS.replace("\t", " "), "tabs"),
        (OWLS[:-8], "whole"),
        ("", "no sentences"),
        (rows("1|a|0", "3|b|1"), "Expected word 2"),
        (rows("1-3|ab|_", "1|a|0", "2|b|1"), "does not cover"),
        (rows("1|_|0", "2|_|1"), "blanked out"),
        (rows('1|""""|0'), "spreadsheet"),
    ],
)
def test_a_bad_file_names_its_cause(read, text, cause):
    with pytest.raises(tlb.InputError, match=cause):
        read(text)


def test_sentences_from_text_and_words():
    text, words = as_sentences(['"Bees  hum," I said.', ["猫", "が"]])
    assert text.words == ['"', "Bees", "hum", ",", '"', "I", "said", "."]
    assert (text.text, words.text) == ('"Bees hum," I said.', "猫 が")
    for bad in ("Bees hum", ["猫が鳴く。"], [""], [[1, 2]]):
        with pytest.raises(tlb.InputError):
            as_sentences(bad)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server laid out like the treebanks' home. Gives its archive and its requests."""
    archive, requests = tmp_path / "UD_Owlish-Toy/archive/refs/tags/r2.9.zip", []
    archive.parent.mkdir(parents=True)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr("UD_Owlish-Toy-r2.9/ow_toy-ud-train-b.conllu", CAFE)
        files.writestr("UD_Owlish-Toy-r2.9/ow_toy-ud-train-a.conllu", OWLS)
        files.writestr("UD_Owlish-Toy-r2.9/ow_toy-ud-test.conllu", OWLS)
        files.writestr("UD_Owlish-Toy-r2.9/not-to-release/ow_toy-ud-test.conllu", CAFE)
    archive.write_bytes(packed.getvalue())

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TL_BIGRAM_UD_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TL_BIGRAM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive, requests
        server.shutdown()


def test_a_treebank_by_name_is_downloaded_once(mirror, read):
    assert content(tlb.read_treebank("ud:Owlish-Toy@2.9:train")) == content(read(TWO))
    assert content(tlb.read_treebank("ud:UD_Owlish-Toy@r2.9:test")) == content(read(OWLS))
    with pytest.raises(tlb.InputError, match="no dev split"):
        tlb.read_treebank("ud:Owlish-Toy@2.9:dev")
    assert len(mirror[1]) == 1


def test_a_failed_download_leaves_nothing_behind(mirror):
    archive, whole = mirror[0], mirror[0].read_bytes()
    with pytest.raises(tlb.InputError, match="Check the name"):
        tlb.read_treebank("ud:Owlish-Typo:train")
    with pytest.raises(tlb.InputError, match="a treebank and a split"):
        tlb.read_treebank("ud:Owlish-Toy")
    archive.write_bytes(whole[:200])
    with pytest.raises(tlb.InputError, match="whole zip"):
        tlb.read_treebank("ud:Owlish-Toy@2.9:test")
    archive.write_bytes(whole)
    assert len(tlb.read_treebank("ud:Owlish-Toy@2.9:test")) == 1
