"""Other people's code, unchanged, with random weights.

Each function builds its model on the default device and returns `(parameters, run)`. A step is
`run()`, and then the gradient by `parameters` if there are any.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import Tensor

Program = tuple[list[Tensor], Callable[[], Any]]


def _language_model(model: Any, batch: int, length: int, **options: Any) -> Program:
    tokens = torch.randint(5, model.config.vocab_size, (batch, length))
    model.eval()
    return [*model.parameters()], lambda: model(tokens, labels=tokens, **options).loss


def _encoder(model: Any, batch: int, length: int, **options: Any) -> Program:
    tokens = torch.randint(5, model.config.vocab_size, (batch, length))
    model.eval()
    return [*model.parameters()], lambda: _loss(model(tokens, **options).last_hidden_state)


def _loss(output: Tensor) -> Tensor:
    return output.float()[..., :7].square().mean()


def _autocast(parameters: list[Tensor], run: Callable[[], Any]) -> Program:
    return parameters, torch.autocast("cuda", torch.bfloat16)(run)


def _llama() -> Any:
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8}
    config = hf.LlamaConfig(num_hidden_layers=4, vocab_size=128256, **sizes)
    return hf.LlamaForCausalLM(config).bfloat16().eval()


# float32, as torch runs it by default


def gpt2() -> Program:
    return _language_model(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)), 8, 1024, use_cache=False)


def vit() -> Program:
    import timm

    model = timm.create_model("vit_base_patch16_224", depth=6).eval()
    images = torch.randn(64, 3, 224, 224)
    return [*model.parameters()], lambda: _loss(model(images))


def xlnet_model() -> Any:
    config = hf.XLNetConfig(d_model=768, n_head=12, d_inner=3072, n_layer=4, vocab_size=99)
    return hf.XLNetModel(config).cuda().eval()


def xlnet() -> Program:
    return _encoder(xlnet_model(), 8, 512, use_mems=False)


def esmfold() -> Program:
    from transformers.models.esm import configuration_esm, modeling_esmfold

    config = configuration_esm.TrunkConfig(sequence_state_dim=1024, pairwise_state_dim=128)
    block = modeling_esmfold.EsmFoldTriangularSelfAttentionBlock(config).eval()
    for parameter in block.parameters():
        if parameter.dim() > 1:
            torch.nn.init.normal_(parameter, std=0.02)
    single, pair = torch.randn(1, 256, 1024), torch.randn(1, 256, 256, 128)
    mask = torch.ones(1, 256)
    return [*block.parameters()], lambda: sum(map(_loss, block(single, pair, mask=mask)))


def mamba2() -> Program:
    sizes = {
        "hidden_size": 768,
        "num_heads": 24,
        "head_dim": 64,
        "state_size": 128,
        "chunk_size": 256,
    }
    config = hf.Mamba2Config(n_groups=1, num_hidden_layers=2, vocab_size=99, **sizes)
    return _encoder(hf.Mamba2Model(config), 1, 1024, use_cache=False)


def gatv2() -> Program:
    from torch_geometric.nn import GATv2Conv, global_mean_pool

    nodes, edges = torch.randn(100_000, 128), torch.randint(100_000, (2, 1_000_000))
    graphs, layer = torch.arange(100_000) // 25, GATv2Conv(128, 32, heads=4)
    return [*layer.parameters()], lambda: _loss(global_mean_pool(layer(nodes, edges), graphs))


def tensor_product() -> Program:
    from e3nn import o3

    left, right = o3.Irreps("64x0e+64x1o+64x2e"), o3.Irreps.spherical_harmonics(2)
    pairs = [(i, j, a * b) for i, (_, a) in enumerate(left) for j, (_, b) in enumerate(right)]
    paths = [(i, j, irrep) for i, j, irreps in pairs for irrep in irreps if irrep.l <= 2]
    results = o3.Irreps([(64, irrep) for *_, irrep in paths])
    steps = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
    with torch.device("cpu"):
        product = o3.TensorProduct(left, right, results, steps, shared_weights=False)
    product.cuda()
    widths = left.dim, right.dim, product.weight_numel
    inputs = [torch.randn(50_000, width, requires_grad=True) for width in widths]
    return inputs, lambda: product(*inputs).square().mean()


def metrics() -> Program:
    import torchmetrics.functional as metric

    a, b = torch.randn(2, 2_000_000, 16)
    logits, tokens = torch.randn(8, 512, 32_000), torch.randint(32_000, (8, 512))
    return (
        [],
        lambda: (
            metric.pearson_corrcoef(a, a + b).sum()
            + metric.r2_score(a, b)
            + metric.text.perplexity(logits, tokens)
        ),
    )


# half precision


def llama() -> Program:
    return _language_model(_llama(), 4, 1024, use_cache=False)


def convnextv2() -> Program:
    import timm

    model = timm.create_model("convnextv2_tiny").to(memory_format=torch.channels_last).eval()
    images = torch.randn(64, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    return _autocast([*model.parameters()], lambda: _loss(model(images)))


# bound by the host: there is nothing to gain, and nothing may be lost


def xlnet_autocast() -> Program:
    return _autocast(*xlnet())


def generate() -> Program:
    model, prompt = _llama(), torch.randint(5, 128256, (8, 64))
    options = {"max_new_tokens": 16, "min_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    return [], lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
