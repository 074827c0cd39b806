"""PyTorch's own samples and error inputs, for every function that has a torch name."""

import itertools

import pytest
import torch
from hypothesis import settings
from support import DEVICE, FLOAT8, assert_close, wide
from torch.utils._pytree import tree_leaves, tree_map_only

import tritensor as tt
from tritensor.api.accelerating import payoff
from tritensor.api.accelerating.substitutes import SUBSTITUTES
from tritensor.core import dtypes

profile = settings.get_current_profile_name()
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

settings.load_profile(profile)  # The import has loaded one of its own.

OPERATIONS = {
    f"{op.name}.{op.variant_test_name}".rstrip("."): op
    for op in op_db
    if op.name.rpartition(".")[2] in tt.__all__
    and op.name.rpartition(".")[0] in ("", "linalg", "nn.functional")
    and not op.name.endswith("linear_cross_entropy")  # Ours takes classes and a matrix only.
    and op.name != "transpose"  # Ours is NumPy's.
    and op.variant_test_name != "binary"  # An elementwise max of two tensors is no reduction.
}
CONTRACTIONS = ("einsum", "matmul", "tensordot")

# For these torch has few operations and no samples, so another dtype's are converted.
STAND_INS = dict.fromkeys(FLOAT8, torch.float32)
STAND_INS |= dict.fromkeys([torch.uint16, torch.uint32, torch.uint64], torch.uint8)


def nansum(x, *args, **kwargs):
    return x.where(~x.isnan(), 0).sum(*args, **kwargs)


def nanmean(x, *args, **kwargs):
    return nansum(x, *args, **kwargs) / (~x.isnan()).sum(*args, **kwargs)


def call(function, sample, convert=lambda tensor: tensor, **overrides):
    given = sample.input, sample.args, sample.kwargs
    first, args, kwargs = tree_map_only(torch.Tensor, convert, given)
    is_einsum = isinstance(first, list)
    return tree_leaves(
        function(*args, first) if is_einsum else function(first, *args, **kwargs | overrides)
    )


def ours(op):
    return getattr(tt, op.name.rpartition(".")[2])


def torchs(op):
    return torch.einsum if op.name == "einsum" else op.op


def reference(op, sample, convert):
    """In 64 bits, after the rounding that `dtype=` asks for."""
    function = {"nansum": nansum, "nanmean": nanmean}.get(op.name, torchs(op))  # Also if complex.
    if (
        op.name == "logcumsumexp" and sample.input.is_complex()
    ):  # torch leaves some angles unwrapped.
        (result,) = call(function, sample, lambda x: convert(wide(x)))
        return [result.real + (result - result.real).exp().log()]
    if op.name == "logsumexp":
        return call(function, sample, lambda x: convert(wide(x if x.is_complex() else x.double())))
    if (cast := sample.kwargs.get("dtype")) is None:
        return call(function, sample, lambda x: convert(wide(x)))
    return call(function, sample, lambda x: convert(wide(x.to(cast))), dtype=None)


def check(op, sample, dtype):
    results = call(ours(op), sample, lambda x: x.to(DEVICE))
    if dtype not in STAND_INS and op.supports_dtype(dtype, "cpu"):
        assert [result.dtype for result in results] == [
            result.dtype for result in call(torchs(op), sample)
        ]
    scales = [None] * len(results)
    if op.name.endswith(("sum", "mean", "sumexp", *CONTRACTIONS)):
        scales[-1] = reference(op, sample, torch.abs)[-1]
    elif op.name.endswith(("log_softmax", "cross_entropy", "layer_norm", "group_norm")):
        # A logarithm near 0 has the error of a number near 1, and a bias may cancel.
        scales[-1] = reference(op, sample, torch.clone)[-1].abs().nan_to_num() + 9 ** (
            "norm" in op.name
        )
    for result, expected, scale in zip(
        results, reference(op, sample, torch.clone), scales, strict=True
    ):
        assert_close(result, expected, scale, roundings=16)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", dtypes.STORAGE, ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_samples(name, dtype):
    op, sampled = OPERATIONS[name], STAND_INS.get(dtype, dtype)
    we_accept_more = op.name in CONTRACTIONS or (op.name.startswith("arg") and dtype == torch.bool)
    we_accept_more |= op.name in ("cumsum", "cumprod")
    we_accept_more |= op.name == "cdist" and dtype.is_floating_point
    we_accept_less = op.name.endswith("rms_norm") and dtype.is_complex
    if we_accept_less or not (we_accept_more or op.supports_dtype(sampled, "cuda")):
        x = torch.ones(3, 1, device=DEVICE).to(dtype)
        has_two = op.name.endswith(("cdist", "cross_entropy"))
        needs_a_number = op.name.endswith(("softmax", "cumsumexp", "cummax", "cummin"))
        needs_a_number |= op.name.endswith(("layer_norm", "rms_norm", "group_norm"))
        with pytest.raises(RuntimeError, match=str(dtype)):
            ours(op)(x, *[x] * has_two, *[1] * needs_a_number)
        return
    samples = op.sample_inputs("cpu", sampled)
    # A quick run takes all samples in float32 alone. cdist has hundreds.
    is_complete = profile == "thorough" or dtype == torch.float32
    step = 1 if is_complete else 7 if name == "cdist" else 2
    for sample in itertools.islice(samples, 0, None, step):
        if dtype != sampled:
            sample = sample.transform(
                lambda x: x.to(dtype) if getattr(x, "dtype", None) == sampled else x
            )
        try:
            check(op, sample, dtype)
        except Exception as error:
            error.add_note(sample.summary())
            raise


@pytest.mark.parametrize("name", [name for name, op in OPERATIONS.items() if op.error_inputs_func])
def test_error_inputs(name):
    for bad in OPERATIONS[name].error_inputs(DEVICE.type):
        with pytest.raises(bad.error_type):
            call(ours(OPERATIONS[name]), bad.sample_input)


ACCELERATED = {name: op for name, op in OPERATIONS.items() if name != "matmul"} | {
    f"{op.name}.{op.variant_test_name}".rstrip("."): op
    for op in op_db
    if op.name in {substitute.name for substitute in SUBSTITUTES.values()}
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.complex128, torch.int32, torch.bool], ids=str
)
@pytest.mark.parametrize("name", ACCELERATED)
def test_under_accelerate(name, dtype, monkeypatch):
    """With every dtype's samples, so also with those that torch refuses."""

    def outcome(sample):
        try:
            return call(
                torchs(op), sample, lambda x: x.to(DEVICE, dtype if x.is_floating_point() else None)
            )
        except (RuntimeError, IndexError, TypeError) as error:
            return repr(error)

    monkeypatch.setattr(payoff, "is_small", lambda *_: False)
    monkeypatch.setattr(payoff, "pays", lambda *_: True)
    op = ACCELERATED[name]
    if op.supports_dtype(dtype, "cuda") and not op.supports_dtype(dtype, DEVICE.type):
        pytest.skip("the interpreter serves what torch serves on a GPU")
    for sample in op.sample_inputs("cpu", torch.float64):
        found, expected = tt.accelerate()(outcome)(sample), outcome(sample)
        if isinstance(expected, str):
            assert found == expected, sample.summary()
        else:
            torch.testing.assert_close(found, expected, equal_nan=True, check_stride=True)
