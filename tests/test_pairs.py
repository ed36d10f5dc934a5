"""Generated items, and minimal pairs from files."""

import csv
import io
import json
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.treebank.pairs.reading import as_pairs

pytestmark = pytest.mark.one_lens

PAIRS = [("Owls, alas, knit.", "Owls, alas, knits."), ('"Hi," they say.', '"Hi," they says.')]
OBJECTS = [{"sentence_bad": bad, "sentence_good": good} for good, bad in PAIRS]
OWLS = [("Owls knit.", "Owls knits.")]
ZORRO = "agreement_subject_verb-in_simple_question.txt"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")

    def pairs_of(text, name="pairs.csv", encoding="utf-8", **options):
        (folder / name).write_bytes(text.encode(encoding))
        return tlb.read_pairs(folder / name, encoding=encoding, **options)

    return pairs_of


def sentences(pairs):
    return [(pair.good, pair.bad) for pair in pairs]


def test_generated_items_are_balanced_distinct_and_seeded():
    pairs = tlb.agreement_pairs()
    assert list(Counter(pair.condition for pair in pairs).values()) == [250] * 4
    assert len({pair.good for pair in pairs}) == 1000
    assert tlb.agreement_pairs(50) == pairs[:50] != tlb.agreement_pairs(50, seed=2)
    for pair in pairs:
        good, bad = pair.good.split(), pair.bad.split()
        assert [place for place in range(8) if good[place] != bad[place]] == [5]
        numbers = ["plural" if good[place].endswith("s") else "singular" for place in (1, 4)]
        assert pair.condition == "-".join(numbers)
        assert good[5].endswith("s") == (numbers[0] == "singular") != bad[5].endswith("s")


def test_the_schemes_hang_the_phrase_differently():
    spacy, ud = (tlb.agreement_pairs(1, scheme=scheme)[0].tree for scheme in ("spacy", "ud"))
    assert (spacy.heads[2], spacy.heads[4], spacy.group) == (2, 3, "dobj+nsubj")
    assert (ud.heads[2], ud.heads[4], ud.group) == (5, 2, "nsubj+obj")
    with pytest.raises(tlb.InputError, match="from 1 to"):
        tlb.agreement_pairs(10**9)


@pytest.mark.parametrize(
    "text",
    [
        'good\tbad\tnote\nOwls, alas, knit.\tOwls, alas, knits.\n"Hi," they say.\t"Hi," they says.',
        "\ufeffMy pairs;\r\n;\r\nBad ; Good\r\nOwls, alas, knits.;Owls,  alas, knit. ;\r\n"
        '"""Hi,"" they says.";"""Hi,"" they say."\r\n',
        'id,sentence_good,sentence_bad\n1,"Owls, alas, knit.", "Owls, alas, knits."\n'
        'id,sentence_good,sentence_bad\n2,"""Hi,"" they say.","""Hi,"" they says."\n',
        'Good sentence,Bad sentence,gloss\n"Owls, alas,\nknit.","Owls, alas, knits.","a\n\nb,c,d"\n'
        '"""Hi,"" they say.","""Hi,"" they says.",\n',
        "\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
    ],
)
def test_files_as_people_save_them(read, text):
    assert sentences(read(text)) == PAIRS


def test_conditions_and_japanese(read):
    sides = {"sentence_good": "owls knit", "sentence_bad": "owls knits"}
    records = [{"template": "simple", "condition": "plur"}, {"UID": "noun", "pairID": "0"}]
    pairs = read("\n".join(json.dumps(record | sides) for record in records), "pairs.jsonl")
    assert [pair.condition for pair in pairs] == ["simple/plur", "noun"]
    expected = [tlb.MinimalPair("A is.", "A are.", "0")]
    assert read('{ "good": "A is.", "bad": "A are.", "condition": 0 }') == expected
    assert read("good,bad,correct,condition\nA is.,* A are.,1,0") == expected
    assert read('非文,正文\n猫を鳴く。,"猫が\n鳴く。"', encoding="cp932")[0].good == "猫が鳴く。"


def test_utf_16_from_a_spreadsheet(read, tmp_path):
    text = "good\tbad\r\nOwls knit.\tOwls knits.\r\n"
    assert sentences(read(text, encoding="utf-16")) == OWLS
    (tmp_path / "pairs.txt").write_text(text, "utf-16")
    with pytest.raises(tlb.InputError, match="utf-16 as --encoding"):
        tlb.read_pairs(tmp_path / "pairs.txt")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "jblimp.csv",
            "ID,bad_diacritic,bad_sentence_raw,bad_sentence,bad_gloss,good_sentence,phenomenon\n"
            '0,?*,窯を,窯を冷める。,"kiln-Acc\n cool",窯が冷める。,case\n',
            ("窯が冷める。", "窯を冷める。", "case"),
        ),
        (
            "rublimp.csv",
            "id,source_sentence,target_sentence,source_word,target_word,phenomenon,PID\n"
            "7,Совы вяжут.,Совы вяжет.,вяжут,вяжет,Agreement,number\n",
            ("Совы вяжут.", "Совы вяжет.", "Agreement"),
        ),
        (
            "data.tsv",
            "sen\tverb\twrong_sen\tphenomenon\nUilen breien.\tbreien\tUilen breit.\tSV-#\n",
            ("Uilen breien.", "Uilen breit.", "SV-#"),
        ),
        (ZORRO, "do it knit ?\ndoes it knit ?\n", ("does it knit ?", "do it knit ?", ZORRO[:-4])),
        (
            "classifier_1000.csv",
            ",0,1,2,3\n0,classifier,plain,窑里有一只猫,1\n1,classifier,plain,窑里有一本猫,0\n",
            ("窑里有一只猫", "窑里有一本猫", "classifier"),
        ),
        (
            "ba_construction_1000.csv",
            ",0\n猫把毛线咬了\n猫被毛线咬了\n",
            ("猫把毛线咬了", "猫被毛线咬了", "ba_construction"),
        ),
    ],
)
def test_published_layouts(read, name, text, expected):
    assert read(text, name) == [tlb.MinimalPair(*expected)]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("ill formed,well formed\nOwls knits.,Owls knit.", ("Well formed", "ill formed")),
        ("good,bad,a,b\nknit,knits,Owls knit.,Owls knits.", ("a", "b")),
        ("Owls knits.\tOwls knit.", (2, 1)),
        ("1;2;Owls knit.;Owls knits.", ["3", "4"]),
        ("Owls knits.\nOwls knit.\n\n", ("even", "odd")),
        ("Owls knit.\n\nOwls knits.", ("odd", "even")),
        ('{"yes": "Owls knit.", "no": "Owls knits."}', ("yes", "no")),
    ],
)
def test_columns_say_which_is_which(read, text, columns):
    assert sentences(read(text, columns=columns)) == OWLS


@pytest.mark.parametrize(
    "text",
    [
        "ill formed,well formed\nowls knits,owls knit",
        "correct,wrong\nowls knit,owls knits",
        "Owls knit.\tOwls knits.",
        "owls knits .\nowls knit .",
        ",0,1\n0,Owls knit.,Owls knits.",
        "good,bad,sentence_good,sentence_bad\nknit,knits,Owls knit.,Owls knits.",
        '{"text": "Owls knit."}',
    ],
)
def test_sides_are_never_guessed(read, text):
    with pytest.raises(tlb.InputError, match="--columns GOOD BAD"):
        read(text)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("bad,good", "is a header"),
        ("ill formed,well formed", "is a header"),
        ("condition,good,bad", "is a header"),
        ("Total,4", "is no sentence"),
        ("Total,4 pairs", "is no sentence"),
        ("Bad example,Good example", "is a header"),
        ("falsch,richtig", "little in common, so this may be a header"),
        ("Falscher Satz,Richtiger Satz", "lack the others' full stops"),
        ("Mean accuracy,0.9 (n=4)", "little in common"),
        ("Section 2,Plurals", "little in common"),
        ("yes,the dog runs,yes the dog run", "may be part of a sentence"),
        ("If it rains we stay.,If it rains,we stays.", "may be part of a sentence"),
        ("It costs 1,000 yen.,It cost 1000 yen.", "may be part of a sentence"),
        ("Owls knit.,", "is no sentence"),
        (",Owls knits.", "is no sentence"),
        ("Owls knit.,NA", "is no sentence"),
        ("Owls knit.", "expected 3 columns"),
        ("# singular, then plural", "may be a comment"),
        ("Alas, owls knit.", "may be part of a sentence"),
        ("Alas, owls knit.,Owls knits.", "may be part of a sentence"),
        ("Owls knit.,Alas, owls knits.", "may be part of a sentence"),
        ("Alas, owls knit.,Alas, owls knits.", "expected 3 columns"),
        ('"Owls knit.,Owls knits.\nBees hum.,Bees hums.', "quotes do not enclose"),
        ('"Owls knit.,Owls knits.\nBees hum.",Bees hums.', "takes in the next row"),
        ("*Owls knits.,Owls knit.", "good sentence .* has a mark"),
        ("Owls knit.,Owls knit/*knits.", "cannot simply be dropped"),
    ],
)
def test_a_row_that_is_no_pair_is_refused_with_its_line(read, row, message):
    with pytest.raises(tlb.InputError, match=f"line 4: .*{message}"):
        read(f'good,bad,condition\nOwls knit.,Owls knits.,"two\nlines"\n{row}\n')


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("good,bad\n", None, "no pairs"),
        ("\n", None, "no pairs"),
        ("good,bad,good\nA is.,A are.,B is.", None, "several columns are named good"),
        ("A are.,A is.\ngood,bad\nA is.,A are.", None, "line 1: this stands above the header"),
        ("id,good,bad,note\nA is.,A are.,fine", None, "line 2: expected 4 columns"),
        ("id,good,bad,note\n1,A is.,A are.,\n2,b,B is.,B are.,", None, "line 3: expected 4"),
        ('// mine\n{"good": "a", "bad": "b"}', None, "line 1: this is not valid JSON"),
        ('[\n{"good": "a", "bad": "b"},\n["a", "b"]]', None, "line 3: write each pair"),
        ('{"good": "a", "bad": "b"}\n{"good": "a', None, "line 2: this is not valid JSON"),
        ('{"good": "a", "bad": null}', None, "line 1: A pair is two sentences"),
        (",0,1,2,3\n0,a,b,猫叫,1\n1,a,b,狗叫,1\n", None, "line 3: .* the label 0"),
        (",0,1,2,3\n0,a,b,猫叫,1\n", None, "line 2: this sentence has no twin"),
        ("bad,good\nA are.,A is.", (1, 2), "line 1: this is a header"),
        ("A is.,A are.\nSo,A is.,A are.", (1, 2), "line 2: expected 2 columns"),
        ("Alas, A is.\nAlas, A are.", (1, 2), "line 1: .* part of a sentence"),
        ("falsch\trichtig\nowls knits\towls knit", (1, 2), "line 1: .* may be a header"),
        ("good,bad\nowls knit,owls knits\nSection 2,Plurals", None, "line 3: .* or a note"),
        ("Bad example\nGood example\nA are.\nA is.", ("odd", "even"), "line 1: .* name columns"),
        ("A is.\nA are.\nSection 2\nPlurals", ("odd", "even"), "line 3: .* or a note"),
        ("A is.\nA are.", (1, 2), "odd and even"),
        ("A is.\nA are.\nB is.", ("odd", "even"), "line 3: .* in twos"),
        ("A is.\n\nB is.\nB are.\n\nC are.", ("odd", "even"), "line 1: .* in twos"),
        ("good,bad\nA is.,A are.", ("yes", "no"), "no header with yes and no"),
        *(("A is.,A are.", bad, "two names") for bad in ("ab", (0, 1), (1, 1), (1, "b"), [1])),
    ],
)
def test_what_is_unclear_is_refused(read, text, columns, message):
    with pytest.raises(tlb.InputError, match=message):
        read(text, columns=columns)


@pytest.mark.parametrize(
    "rows",
    [
        ["Owls knit.,Owls knits.,a", "Yes.,No.,b", "the owl knits,the owl knit,c"],
        ["Owls knit.,Owls knits.,a", "Owls knit,Owls knits.,A note."],
        ["owls knit,owls knits,knit", "he is here,he are here,is", "I am,I is,pronouns"],
        ["i ask that it go,i ask it go,that", 'he put it down,"he put it",down'],
        ["walked,walkt,past", "went,goed,past"],
        ["窯が冷める。,窯を冷める。,格", "猫が窓で鳴く,猫を窓で鳴く,格"],
    ],
)
def test_short_and_unpunctuated_pairs_are_read(read, rows):
    expected = [tlb.MinimalPair(*cells) for cells in csv.reader(rows)]
    assert read("\n".join(["good,bad,condition", *rows])) == expected


def test_a_published_set_may_hold_fragments(read):
    text = "sen,verb,wrong_sen,phenomenon\nUilen breien.,a,Uilen breit.,b\nIk ben,a,Ik is,b"
    assert sentences(read(text))[1] == ("Ik ben", "Ik is")


def test_titles_and_comments_are_left_out_and_named(read, caplog):
    text = "My pairs, by hand\ngood\tbad\n# singular, then plural\nOwls knit.\tOwls knits."
    assert sentences(read(text)) == OWLS
    assert "comments: lines 1, 3" in caplog.text


def test_zorros_name_alone_is_not_enough(read):
    assert sentences(read("good\tbad\nOwls knit.\tOwls knits.", ZORRO)) == OWLS
    with pytest.raises(tlb.InputError, match="--columns"):
        read("Owls knit.\nOwls knits.", ZORRO)


def test_a_file_is_read_once(tmp_path):
    (tmp_path / "a.csv").write_text("good,bad\nOwls knit.,Owls knits.")
    (tmp_path / "b.csv").symlink_to(tmp_path / "a.csv")
    (tmp_path / ZORRO).write_text("do it ?\ndoes it ?\n")
    pairs = tlb.read_pairs([tmp_path / "a.csv", tmp_path / "b.csv", tmp_path, tmp_path / "a.csv"])
    assert sentences(pairs) == [*OWLS, ("does it ?", "do it ?")]


def test_a_copy_of_a_file_is_left_out_and_named(tmp_path, caplog):
    for name, noun in (("a.csv", "Owls"), ("a_copy.csv", "Owls"), ("b.csv", "Bees")):
        (tmp_path / name).write_text(f"good,bad\n{noun} knit.,{noun} knits.")
    assert sentences(tlb.read_pairs(tmp_path)) == [*OWLS, ("Bees knit.", "Bees knits.")]
    assert "(a_copy.csv): exact copies" in caplog.text


@pytest.mark.parametrize(
    ("good", "marked", "bad"),
    [
        *(
            ("The dog runs.", marked, "The dog run.")
            for mark in (*"*?#%＊？＃％∗×!❌", "??", "?*", "*?", "✖\ufe0f")
            for marked in (f"{mark}The dog run.", f" {mark} The dog run.", f"The dog {mark}run.")
        ),
        ("誰も来ない。", "?*誰も来た。", "誰も来た。"),
        ("誰も来ない。", "誰も＊来た。", "誰も来た。"),
        ("猫が走る。", "×猫を走る。", "猫を走る。"),
        ("縦×横が広い。", "×縦×横を広い。", "縦×横を広い。"),
        ("Dogs run!", "!Dogs runs!", "Dogs runs!"),
        ("I saw 1 dog.", "I saw *3 dog.", "I saw 3 dog."),
        ("#1 is 5% off.", "*#1 are 5% off.", "#1 are 5% off."),
        ('"Go," I say.', '"*Goes," I say.', '"Goes," I say.'),
        ("It is *so* #cute.", "It *are *so* #cute.", "It are *so* #cute."),
    ],
)
def test_marks_of_judgement_are_dropped(read, good, marked, bad):
    assert tlb.MinimalPair(good, marked).bad == as_pairs([(good, marked)])[0].bad == bad
    assert read(json.dumps({"good": good, "bad": marked}))[0].bad == bad


@pytest.mark.parametrize(
    "text",
    [
        "Who left?",
        "who left ?",
        "5 * 3",
        "5*3",
        "5 *3",
        "#1",
        "5%",
        "%50 az",
        "C# too",
        "誰？彼だ",
        "Go!",
        "go ! now",
        "Who??",
        "5 × 3",
        "a × b",
        "縦×横",
        "zoom ×2",
        "√2",
        "○○さん",
        "××さん",
        "the !Kung",
        "I ❤ it",
        "OK then",
        "the U.S.?",
    ],
)
def test_signs_that_are_text_stay(text):
    assert tlb.MinimalPair(f"{text} is", f"{text} are").bad == f"{text} are"
    assert tlb.MinimalPair(f"Is {text}", f"Are {text}").bad == f"Are {text}"


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("?Dogs run.", "*Dogs runs."),
        ("Dogs *runs.", "Dogs run."),
        ("Dogs run/*runs.", "Dogs run/*runs."),
        ("Who said (*that) left?", "Who said that left?"),
        ("I ask that it go.", "I ask *(that) it go."),
        ("Dogs run.", "(?)Dogs runs."),
        ("Dogs run.", "Dogs runs. *"),
        ("Dogs run.", "Dogs * runs."),
        ("Dogs run.", "Dogs run*s."),
        ("Dogs *run*.", "Dogs *runs*."),
        ("✓Dogs run.", "Dogs runs."),
        ("誰も来ない。", "誰も？来た。"),
        ("Dogs run.", "**"),
        *((f"{mark}Dogs run.", "Dogs runs.") for mark in ("√", "○", "〇", "✅ ", "ok ", "×", "!")),
        *(("Dogs run.", f"Dogs runs{end}") for end in ("??", ".??", ". ??", ". ?", ". #", ". ❌")),
        ("○猫が走る。", "×猫を走る。"),
        ("○猫が走る。", "△猫を走る。"),
        ("Dogs run.", "Dogs ?? runs."),
        ("Dogs run.", "Dogs ? runs."),
    ],
)
def test_other_notation_is_refused(good, bad):
    with pytest.raises(tlb.InputError, match="mark of judgement"):
        tlb.MinimalPair(good, bad)


def test_the_command_reads_its_own_items(folder_of, tmp_path, capsys):
    table = tmp_path / "table.csv"
    table.write_text('no,yes,condition\n"the ""cat"" *York","the ""cat""",-a\ncat the,the cat,\n')
    command = ["agreement", str(folder_of("bert"))]
    assert main([*command, str(table), "--columns", "yes", "no", "--out", str(tmp_path / "a")]) == 0
    expected = [('the "cat"', 'the "cat" York', "-a"), ("the cat", "cat the", "")]
    assert tlb.read_pairs(tmp_path / "a/items.csv") == as_pairs(expected)
    assert main([*command, "--columns", "yes", "no"]) == 1
    assert "--columns is for files" in capsys.readouterr().err


WORDS = st.sampled_from(["owls", "knit,", "so;", '"so"', "it's", "5%", "#1", "left?", "猫", "\\n"])
SENTENCES = st.lists(WORDS, min_size=1, max_size=4).map(lambda words: " ".join([*words, "now."]))
TWINS = st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5)


@given(
    pairs=TWINS,
    names=st.permutations(["good", "bad", "note"]),
    note=st.text(',;\t"\n a', max_size=6).map("n{}".format),
    mark=st.sampled_from(["", "*", "?* ", "＊", "??"]),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.booleans(),
)
def test_any_table_gives_its_pairs(read, pairs, names, note, mark, delimiter, quoting, header):
    text = io.StringIO()
    writer = csv.DictWriter(text, names, delimiter=delimiter, quoting=quoting)
    if header:
        writer.writeheader()
    else:  # only a header could tell the note's signs from the delimiter
        note = "n"
    writer.writerows({"good": good, "bad": mark + bad, "note": note} for good, bad in pairs)
    columns = None if header else (names.index("good") + 1, names.index("bad") + 1)
    assert sentences(read(text.getvalue(), columns=columns)) == pairs


@given(pairs=TWINS, stray=st.sampled_from(["bad\tgood", "Total\t4", "Plurals"]), data=st.data())
def test_a_stray_row_is_found_wherever_it_is(read, pairs, stray, data):
    rows = ["good\tbad", *map("\t".join, pairs)]
    place = data.draw(st.integers(1, len(rows)))
    with pytest.raises(tlb.InputError, match=f"line {place + 1}: "):
        read("\n".join([*rows[:place], stray, *rows[place:]]))


@given(pairs=TWINS, condition=st.sampled_from(["", "1", "=a", "a,b"]))
def test_our_own_tables_give_the_same_pairs(tmp_path_factory, pairs, condition):
    path = tmp_path_factory.mktemp("items") / "items.csv"
    tlb.save_csv(pd.DataFrame(pairs, columns=["good", "bad"]).assign(condition=condition), path)
    assert tlb.read_pairs(path) == [tlb.MinimalPair(*pair, condition) for pair in pairs]
