import os
import subprocess
import sys
from pathlib import Path

import pytest

from nearwise import InputError, NeighborIndex


def python(*arguments):
    """Run Python outside the interpreter, with no card in sight."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )


def test_kernels_compile_for_real_cards(gpu):
    run = python(Path(__file__).with_name("compile_kernels.py"))
    assert run.returncode == 0, run.stderr
    lines = [line.split() for line in run.stdout.splitlines()]
    assert [tensor for name, tensor, _ in lines if name == "group_minima"] == ["True"] * 4
    assert max(int(shared) for *_, shared in lines) <= 99 * 1024  # what consumer cards offer


def test_a_missing_card_is_a_clear_error(gpu):
    run = python("-c", "import nearwise; nearwise.NeighborIndex([[0]], device='cuda')")
    assert "InputError: device='cuda' needs an NVIDIA GPU" in run.stderr


@pytest.fixture
def cards(gpu, monkeypatch, tmp_path):
    """The module that finds devices, on a machine with a Turing card, an Ampere one and a gcc."""
    import torch

    from nearwise.search.gpu import devices

    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    for name, answer in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 0,
        "get_device_capability": lambda device: [(7, 5), (8, 0)][device.index],
        "get_device_name": lambda device: ["Tesla T4", "A100"][device.index],
    }.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    (tmp_path / "gcc").touch(0o755)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CC", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(devices.sysconfig, "get_path", lambda *_: tmp_path)
    return devices


def test_a_card_that_is_too_old_is_refused(cards):
    with pytest.raises(InputError, match=r"capability 8\.0 .* the Tesla T4 has 7\.5"):
        NeighborIndex([[0.0]], device="cuda")
    assert cards.find_device("cuda:1").index == 1


def test_what_triton_needs_to_compile_is_asked_for(cards, monkeypatch, tmp_path):
    (tmp_path / "gcc").rename(tmp_path / "other")
    with pytest.raises(InputError, match=r"no C compiler\. Install gcc or clang"):
        NeighborIndex([[0.0]], device="cuda:1")
    monkeypatch.setenv("CC", "gcc")
    with pytest.raises(InputError, match="CC is 'gcc', which is no program"):
        cards.find_device("cuda:1")
    monkeypatch.setenv("CC", "other")
    assert cards.find_device("cuda:1").type == "cuda"
    (tmp_path / "Python.h").unlink()
    with pytest.raises(InputError, match="headers are missing"):
        cards.find_device("cuda:1")


def test_only_the_gpu_needs_torch():
    script = """
import sys, nearwise
nearwise.KNNRegressor(1).fit([[0], [1]], [0, 1]).predict([[0]])
assert not {"torch", "triton", "dask"} & set(sys.modules)
sys.modules["torch"] = None
nearwise.NeighborIndex([[0]], device="cuda")
"""
    assert "pip install torch triton" in python("-c", script).stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"device": "gpu"}, "is unknown"), ({"device": "cuda", "metric": "manhattan"}, "serves only")],
)
def test_what_no_card_can_do_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        NeighborIndex([[0.0]], **settings)
