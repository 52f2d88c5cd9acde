"""Loads the compiled part.

Import this late. Where PyTorch is used, its OpenMP and C++ libraries should be loaded first, so
that they serve both.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from tarn import _core as core

__all__ = ["core"]

if nvidia := find_spec("nvidia"):
    core.look_for_cuda_in(
        [
            os.fsencode(folder)
            for root in nvidia.submodule_search_locations or []
            for folder in sorted(Path(root).glob("*/lib"))
        ]
    )
