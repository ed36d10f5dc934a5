"""Accelerators, and the models that are refused for where or how their weights are kept."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformer_lens  # noqa: F401 (before any test gives torch another version)

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.model import devices


@pytest.mark.one_lens
def test_every_function_on_an_accelerator():
    command = [sys.executable, "-m", "pytest", "--tb=short", "tests/on_a_device.py"]
    ran = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.fixture
def on_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for owner in (torch.mps, torch.backends.mps):
        monkeypatch.setattr(owner, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    monkeypatch.setenv("TRANSFORMERLENS_ALLOW_MPS", "1")


def test_mps_is_the_default_only_when_allowed(on_a_mac, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.0")
    assert devices.default_device() == "mps"
    monkeypatch.delenv("TRANSFORMERLENS_ALLOW_MPS")
    assert devices.default_device() == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.default_device() == "cuda"


def test_the_torch_that_is_wrong_on_mps_is_refused(on_a_mac, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0")
    for use in (devices.default_device, lambda: devices.require_sound_device(torch.device("mps"))):
        with pytest.raises(tlb.InputError, match="wrong numbers on MPS"):
            use()
    monkeypatch.delenv("TRANSFORMERLENS_ALLOW_MPS")
    assert devices.default_device() == "cpu"


def test_weights_that_were_never_loaded_are_refused(model):
    owner = next(
        part
        for part in model.blocks[1].mlp.modules()
        if any(w is not None for w in part._parameters.values())
    )
    name, weight = next(iter(owner._parameters.items()))
    owner._parameters[name] = torch.nn.Parameter(weight.detach().to("meta"), requires_grad=False)
    for call in (
        lambda: tlb.next_words(model, [1], pattern="fl"),
        lambda: tlb.word_states(model, ["a cat"]),
    ):
        with pytest.raises(tlb.InputError, match="never loaded"):
            call()


def test_workers_on_one_machine_take_different_gpus(monkeypatch, tmp_path):
    def seat(visible):
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=visible[i])
        )
        return visible[int(devices.own_device.__wrapped__().removeprefix("cuda:"))]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices.tempfile, "gettempdir", lambda: tmp_path)
    with devices._HELD_GPU:
        # The second sees them in another order, as under dask-cuda.
        assert [seat(order) for order in ("abc", "cab", "abc", "abc")] == list("acba")


def test_running_out_of_memory_gets_one_line(folder_of, monkeypatch, capsys):
    def exhausted(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(tlb, "next_words", exhausted)
    assert main(["next", str(folder_of("gpt2")), "New"]) == 1
    assert "lower --batch-size" in capsys.readouterr().err.splitlines()[-1]
