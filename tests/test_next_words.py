"""Queries, results and tables."""

import pandas as pd
import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close
from tests.oracle import Oracle
from transformer_lens_bigram.model.attention import projection
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary, vocabulary_of


def test_next_words_and_targets(shared_model, oracle):
    tokenizer = shared_model.tokenizer
    ids = torch.tensor([*tokenizer.convert_tokens_to_ids(["New", "ĠNew"]), 7])
    expected = oracle.log_probs(ids, "fl")
    words = tlb.next_words(shared_model, ["New", " New", 7], k=5, pattern="fl")
    assert words.queries[:2] == ["New", " New"]
    assert torch.equal(words.token_ids, expected.topk(5).indices)
    assert_close(words.log_probs, expected.topk(5).values)
    frame = words.to_dataframe()
    assert frame["token"].tolist() == [text for row in words.tokens for text in row]
    assert frame["rank"].tolist() == [1, 2, 3, 4, 5] * 3
    assert_close(
        tlb.next_log_probs(shared_model, ids, targets=[9, " New"], pattern="fl"),
        expected[:, [9, ids[1]]],
    )
    assert tlb.next_words(shared_model, " New", pattern="fl").queries == [" New"]
    assert tlb.next_words(shared_model, [], pattern="fl").to_dataframe().empty


def test_every_token_has_a_text_of_its_own_that_finds_it(shared_model):
    vocabulary = vocabulary_of(shared_model)
    assert vocabulary.ids_of(vocabulary.texts).tolist() == list(range(zoo.TOKENS))
    assert {"\n", " ", "=", "<0xE3>", " null"} < set(vocabulary.texts)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ([" NewYork"], {}, 'pieces are " New", "York"'),
        ([""], {}, "not one token"),
        ([zoo.TOKENS], {}, "range 0 to 299"),
        ([-1], {}, "range 0 to 299"),
        ([1.5], {}, "an id or the text"),
        (torch.ones(2, 2, dtype=torch.long), {}, "an id or the text"),
        ([1], {"k": 0}, "k must be"),
        ([1], {"batch_size": -1}, "batch_size must be"),
    ],
)
def test_bad_queries(shared_model, queries, options, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.next_words(shared_model, queries, **options)


def test_padding_rows_are_never_ranked_or_summed(model, oracle):
    def favour_padding(logits, hook):
        logits[..., zoo.TOKENS + 2] += 50
        return logits

    model.unembed.register_forward_hook(lambda module, args, out: favour_padding(out, None))
    assert (
        tlb.next_words(model, EVERY_TOKEN, k=1000, pattern="fl").token_ids.max() == zoo.TOKENS - 1
    )
    log_probs = tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl")
    assert_close(log_probs, oracle.log_probs(EVERY_TOKEN, "fl"))
    assert (log_probs[:, zoo.TOKENS :] == -torch.inf).all()


def test_an_overflowing_head_that_is_off_does_no_harm(model, oracle):
    projection(model, 1, "v").weight[0] = torch.inf
    for ids in (EVERY_TOKEN, EVERY_TOKEN[:3]):
        assert_close(tlb.next_log_probs(model, ids, pattern="fl"), oracle.log_probs(ids, "fl"))
    for function in (tlb.next_words, tlb.next_log_probs):
        with pytest.raises(tlb.InputError, match="not finite"):
            function(model, [1], pattern="second")


@pytest.mark.parametrize(
    ("dtype", "atol"), [("float16", 0.05), ("bfloat16", 0.4), ("float64", 1e-4)]
)
def test_other_dtypes(folder_of, oracle, dtype, atol):
    model = tlb.load_model(folder_of("gpt2"), dtype=dtype, device="cpu")
    assert next(model.parameters()).dtype == getattr(torch, dtype)
    actual = tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl")
    assert_close(actual.float(), oracle.log_probs(EVERY_TOKEN, "fl"), atol=atol)
    assert tlb.next_words(model, EVERY_TOKEN, pattern="flqk").log_probs.isfinite().all()


def test_a_sentencepiece_model_from_a_folder(folder_of):
    folder = folder_of("japanese")
    model, tokenizer = (
        tlb.load_model(folder, device="cpu"),
        hf.AutoTokenizer.from_pretrained(folder),
    )
    words = tlb.next_words(model, ["世界", "▁世界", " 世界", "猫", "CPU"], k=100, pattern="fl")
    pieces = tokenizer.convert_ids_to_tokens(words.query_ids.tolist())
    assert pieces == ["世界", "▁世界", "▁世界", "猫", "cpu"]
    assert words.queries == ["世界", " 世界", " 世界", "猫", "cpu"]
    assert vocabulary_of(model).id_of_word("世界") == words.query_ids[0]
    oracle = Oracle(zoo.load_plain(folder), len(tokenizer))
    assert_close(words.log_probs, oracle.log_probs(words.query_ids, "fl").sort(descending=True)[0])
    with pytest.raises(tlb.InputError, match="not in the vocabulary"):
        tlb.next_words(model, ["鯨"], pattern="fl")


def test_without_a_tokenizer_only_ids_work():
    assert Vocabulary(None, 5).ids_of([4]).tolist() == [4]
    with pytest.raises(tlb.InputError, match="no tokenizer"):
        Vocabulary(None, 5).ids_of(["a"])


def test_a_table_round_trips_and_knows_its_model(shared_model, load, folder_of, kind, tmp_path):
    path = tmp_path / "table.parquet"
    tlb.save_table(shared_model, path, k=7, pattern="flqk", batch_size=64)
    table = tlb.load_table(path, load(**dict.fromkeys(zoo.STEPS, True)))
    expected = tlb.next_words(shared_model, EVERY_TOKEN, k=7, pattern="flqk", whole="tokens")
    expected = expected.to_dataframe().drop(columns="pattern")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-4)
    assert table.attrs["settings"]["pattern"] == "flqk"
    other = zoo.load_lens(folder_of("gpt2", 1), kind)
    with pytest.raises(
        tlb.InputError, match=f"{folder_of('gpt2').name}.*{folder_of('gpt2', 1).name}"
    ):
        tlb.load_table(path, other)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(tlb.InputError, match="not a whole Parquet file"):
        tlb.load_table(path)
    expected.to_parquet(path)
    with pytest.raises(tlb.InputError, match="not a next-word table"):
        tlb.load_table(path)


def test_an_interrupted_table_leaves_the_old_file(model, tmp_path):
    path, batches = tmp_path / "table.parquet", []
    tlb.save_table(model, path, k=1, pattern="fl")
    old = path.read_bytes()

    def interrupt(activation, hook):
        batches.append(1)
        if len(batches) == 3:
            raise KeyboardInterrupt

    model.add_hook("blocks.0.hook_resid_post", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tlb.save_table(model, path, batch_size=50, pattern="fl")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]
