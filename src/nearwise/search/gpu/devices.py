"""Finding a card that the kernels can run on, or saying why there is none."""

import os
import shutil
import sysconfig
from math import inf
from pathlib import Path

import torch
import triton

from nearwise.errors import InputError, option

MIN_CAPABILITY = 8, 0  # Ampere: Triton supports no earlier card


def find_device(name: str) -> torch.device:
    """The card called "cuda" or "cuda:N"; the processor, under Triton's interpreter."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    asked, instead = option("device", name), option("device", "cpu")
    cards, number = torch.cuda.device_count(), int(name.partition(":")[2] or 0)
    if not (torch.version.cuda and torch.cuda.is_available() and number < cards):
        raise InputError(
            f"{asked} needs an NVIDIA GPU, but PyTorch {torch.__version__} finds "
            f"{f'only {cards}, numbered from 0' if 0 < cards <= number else 'none'}. Check the "
            f"driver and that PyTorch is a CUDA build, or choose {instead}."
        )
    device = torch.device("cuda", number if ":" in name else torch.cuda.current_device())
    if (capability := torch.cuda.get_device_capability(device)) < MIN_CAPABILITY:
        has, needed = ("{}.{}".format(*each) for each in (capability, MIN_CAPABILITY))
        raise InputError(
            f"{asked} needs a card of compute capability {needed} (Ampere) or later, but the "
            f"{torch.cuda.get_device_name(device)} has {has}. Use a newer card, or {instead}."
        )
    if lack := _missing_build_tool():
        raise InputError(
            f"{asked} uses Triton, which compiles C code, but {lack}, or choose {instead}."
        )
    return device


def _missing_build_tool() -> str:
    """What Triton would not find when it first launches a kernel, with the remedy; or nothing."""
    if triton.knobs.build.impl:  # the user's own way to build
        return ""
    if (given := os.environ.get("CC")) is not None and not shutil.which(given):
        return f"CC is {given!r}, which is no program. Set it to a C compiler"
    if given is None and not (shutil.which("gcc") or shutil.which("clang")):
        return "there is no C compiler. Install gcc or clang, name one in CC"
    has_headers = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists()
    if not (has_headers or os.environ.get("CPATH") or os.environ.get("C_INCLUDE_PATH")):
        return "Python's headers are missing. Install them (python3-dev on Debian and Ubuntu)"
    return ""


def spare_bytes(device: torch.device) -> float:
    """How much of a card the points may take. The rest is for searching."""
    return torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else inf
