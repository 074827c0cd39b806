"""Runs each of the main kernels once and checks it against torch."""

import torch

from tritensor.core.device import INTERPRETED
from tritensor.engine.explaining import explain
from tritensor.tools import cases, timing
from tritensor.tools.cases import ContractionCase, ReductionCase
from tritensor.tools.slice_cases import Case, SliceCase


def _cases(side: int, edge: int) -> list[Case]:
    square = (side, side)
    sizes = (("a", edge), ("b", edge), ("c", 24), ("d", edge))
    return [
        ReductionCase("sum(x)", "", "sum", square, None, torch.float32),
        ReductionCase("logsumexp(x, 1)", "", "logsumexp", square, (1,), torch.bfloat16),
        ReductionCase("var(x, 0)", "", "var", square, (0,), torch.float16),
        ContractionCase("einsum('adb,cd->cba')", "", "adb,cd->cba", sizes, torch.float32),
        SliceCase("softmax(x, 0)", "", "softmax", square, 0, torch.bfloat16),
        SliceCase("cumsum(x, 0)", "", "cumsum", square, 0, torch.float32),
    ]


def run() -> bool:
    """Print a line for each kernel, and return whether all were right."""
    device = torch.device("cpu" if INTERPRETED else "cuda")
    print("In Triton's interpreter, untimed" if INTERPRETED else torch.cuda.get_device_name())
    torch.manual_seed(0)
    all_right = True
    for case in _cases(96, 64) if INTERPRETED else _cases(8192, 384):
        inputs = case.inputs(device)
        is_right = cases.admits(case.expect(*inputs), case.call(*inputs))
        all_right &= is_right
        line = f"{explain(case.call, *inputs).path:<13}{case.name:<24}{case.dtype!s:<16}"
        line += "matches torch" if is_right else "DIFFERS from torch"
        if not INTERPRETED:
            case.call_torch(*inputs)
            ours, theirs = timing.device_times([case.call, case.call_torch], [inputs], 5, 1000)
            line += f"{ours:8.0f} us, torch {theirs:4.0f} us, {theirs / ours:.1f}x"
        print(line)
    return all_right
