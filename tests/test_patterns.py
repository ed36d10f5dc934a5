"""Naming patterns, writing new ones, and the gate."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close

HOOKS = Path(__file__).parent.parent / "hooks"


def test_any_set_of_blocks(shared_model, oracle):
    weights = torch.tensor([1.0, 0, 1])[:, None].expand(zoo.TOKENS, -1, zoo.HEADS)
    for pattern in ("blocks:0,2", tlb.Blocks(2, 0), weights[:1, :, :1].bool().numpy()):
        actual = tlb.next_log_probs(shared_model, EVERY_TOKEN, pattern=pattern)
        assert_close(actual, oracle.log_probs(EVERY_TOKEN, weights))


def test_direct(shared_model, oracle):
    actual = tlb.next_log_probs(shared_model, EVERY_TOKEN, pattern="direct")
    assert_close(actual, oracle.log_probs(EVERY_TOKEN, "fl", depth=1))


def test_the_gates_options_by_name(shared_model, oracle):
    weights = oracle.weights("flqk", EVERY_TOKEN, threshold=0.02, norm=True, scale=True)
    assert weights.any()
    pattern = tlb.FLQK(0.02, norm=True, scale=True)
    for form in (pattern, repr(pattern), "FLQK:scale, norm,0.02"):
        actual = tlb.next_log_probs(shared_model, EVERY_TOKEN, pattern=form)
        assert_close(actual, oracle.log_probs(EVERY_TOKEN, weights))


@given(
    ids=st.lists(st.integers(0, zoo.TOKENS - 1), min_size=1, max_size=80),
    exponent=st.floats(-6, 0),
    norm=st.booleans(),
)
def test_the_pruned_gate_is_the_full_softmax_thresholded(shared_model, oracle, ids, exponent, norm):
    threshold, exact = 10**exponent, oracle.self_similarity(torch.tensor(ids), norm=norm)
    clear = (exact / threshold - 1).abs() > 1e-3
    gate = tlb.qk_gate(shared_model, ids, threshold=threshold, norm=norm)
    assert torch.equal(gate[clear], (exact >= threshold)[clear])


@pytest.mark.parametrize("processed", [False, True])
def test_the_example_patterns(load, oracle, processed):
    model = load(**dict.fromkeys(zoo.STEPS, processed))
    fl = oracle.weights("fl", EVERY_TOKEN)
    expected = {
        "mean_position": (fl, {"position": oracle.model.transformer.wpe.weight[8:64].mean(0)}),
        "soft_gate": (fl * oracle.self_similarity(EVERY_TOKEN)[:, None], {}),
        "early_mlps": (fl, {"mlp": torch.tensor([1.0, 1, 0]).expand(zoo.TOKENS, -1)}),
    }
    assert {path.stem for path in HOOKS.glob("*.py")} == {*expected, "polar_probe"}
    for name, (weights, options) in expected.items():
        actual = tlb.next_log_probs(model, EVERY_TOKEN, pattern=f"{HOOKS / name}.py:{name}")
        assert_close(actual, oracle.log_probs(EVERY_TOKEN, weights, **options))


ONES = torch.ones(1, 1, 1)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (torch.ones(3), r"\[token=2, layer=3, head=4\].* not \[3\]"),
        (torch.ones(1, 3, 2), r"head=4\].* not \[1, 3, 2\]"),
        (ONES * torch.nan, "NaN"),
        (lambda model, ids: None, "not NoneType"),
        (tlb.Intervention(ONES, fill=torch.ones(3, 4, 5)), "d_head=8"),
        (tlb.Intervention(ONES, depth=4), "from 1 to 3"),
        (tlb.Intervention(ONES, depth=0), "from 1 to 3"),
        ("blocks:5", "no block 5: choose from 0 to 2"),
        ("blocks:-1", "no block -1"),
        ("fl2", "Unknown pattern.*first-two"),
        ("flqk:nrom", "Unknown pattern"),
        ("absent.py:f", "no file absent.py"),
        (f"{HOOKS}/soft_gate.py:hard_gate", "It defines: soft_gate"),
    ],
)
def test_bad_patterns(shared_model, pattern, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.next_words(shared_model, [1, 2], pattern=pattern)


def test_a_fault_in_a_pattern_file_names_its_line(shared_model, tmp_path):
    file = tmp_path / "mine.py"
    file.write_bytes("\ufeff# 猫\r\ndef broken(model, ids):\r\n    return 1 / 0\r\n".encode())
    with pytest.raises(tlb.InputError, match=r"mine.py, line 3: ZeroDivisionError"):
        tlb.next_words(shared_model, [1], pattern=f"{file}:broken")
