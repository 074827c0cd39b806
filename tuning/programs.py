"""Three programs in plain torch, as users write them. Each has a function that makes its inputs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def pair_block_inputs(residues: int = 384, sequences: int = 128) -> list[Tensor]:
    msa, pair = torch.randn(sequences, residues, 256), torch.randn(residues, residues, 128)
    shapes = [(32, 256), (32, 256), (128, 32, 32), *[(128, 128)] * 6]
    return [msa, pair, *(torch.randn(shape) / math.prod(shape[1:]) ** 0.5 for shape in shapes)]


def pair_block(msa: Tensor, pair: Tensor, *weights: Tensor) -> list[Tensor]:
    """A training step of an AlphaFold-style block. Returns the loss and the gradients."""
    weights = tuple(weight.detach().requires_grad_() for weight in weights)
    pair = pair + checkpoint(_outer_product_mean, msa, *weights[:3], use_reentrant=False)
    pair = pair + checkpoint(_triangle_multiplication, pair, *weights[3:], use_reentrant=False)
    loss = pair.square().mean()
    return [loss.detach(), *torch.autograd.grad(loss, weights)]


def _outer_product_mean(msa: Tensor, left: Tensor, right: Tensor, projection: Tensor) -> Tensor:
    msa = F.layer_norm(msa, msa.shape[-1:])
    outer = torch.einsum("sic,sjd->ijcd", F.linear(msa, left), F.linear(msa, right))
    return torch.einsum("ijcd,zcd->ijz", outer, projection) / len(msa)


def _triangle_multiplication(pair: Tensor, *weights: Tensor) -> Tensor:
    pair = F.layer_norm(pair, pair.shape[-1:])
    a, a_gate, b, b_gate, gate = (F.linear(pair, weight) for weight in weights[:5])
    update = torch.einsum("ikc,jkc->ijc", a * a_gate.sigmoid(), b * b_gate.sigmoid())
    return gate.sigmoid() * F.linear(F.layer_norm(update, update.shape[-1:]), weights[5])


def dmrg_inputs(bond: int = 1024, physical: int = 2, operator: int = 5) -> list[Tensor]:
    left, right = torch.randn(2, bond, operator, bond, dtype=torch.float64) / bond**0.5
    sites = torch.randn(2, operator, physical, physical, operator, dtype=torch.float64)
    state = torch.randn(bond, physical, physical, bond, dtype=torch.float64)
    hermitian = [tensor + tensor.transpose(0, 2) for tensor in (left, right)]
    return [state, *hermitian, *(tensor + tensor.transpose(1, 2) for tensor in sites)]


def dmrg(state: Tensor, left: Tensor, right: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
    """A two-site update: Lanczos steps, a truncation by the density matrix, a new environment.

    Returns what does not depend on the eigenvectors' signs.
    """

    def hamiltonian(vector: Tensor) -> Tensor:
        vector = torch.einsum("awb,bijc->awijc", left, vector)
        vector = torch.einsum("awijc,wkiv->akvjc", vector, first)
        vector = torch.einsum("akvjc,vlju->akluc", vector, second)
        return torch.einsum("akluc,duc->akld", vector, right)

    basis, diagonal = [state / state.norm()], []
    beside: list[Tensor] = []
    for _ in range(24):
        image = hamiltonian(basis[-1])
        diagonal.append(torch.einsum("aijb,aijb->", image, basis[-1]))
        image = image - diagonal[-1] * basis[-1] - (beside[-1] * basis[-2] if beside else 0)
        beside.append(image.norm())
        basis.append(image / beside[-1])
    tridiagonal = torch.stack(diagonal).diag() + torch.stack(beside[:-1]).diag(-1)
    energies, mixtures = torch.linalg.eigh(tridiagonal)
    ground = torch.einsum("n,naijb->aijb", mixtures[:, 0], torch.stack(basis[:-1]))

    density = torch.einsum("aijb,ckjb->aick", ground, ground).flatten(2).flatten(0, 1)
    weights, vectors = torch.linalg.eigh(density)
    site = vectors[:, -len(left) :].unflatten(0, (len(left), -1))
    grown = torch.einsum("awb,bid->awid", left, site)
    grown = torch.einsum("akc,akvd->cvd", site, torch.einsum("awid,wkiv->akvd", grown, first))
    return [energies[0], weights, grown.norm(dim=(0, 2))]


def statistics_inputs(images: int = 64, tokens: int = 2048) -> list[Tensor]:
    activations = torch.randn(images, 256, 56, 56, dtype=torch.bfloat16) + 1
    logits = torch.randn(tokens, 128256, dtype=torch.bfloat16)
    return [activations, logits, torch.randint(128256, (tokens, 1))]


def statistics(activations: Tensor, logits: Tensor, targets: Tensor) -> list[Tensor]:
    """Each channel's statistics, and each token's log-probability and likeliest successor."""
    variance, mean = torch.var_mean(activations, (0, 2, 3))
    low, high = activations.amin((0, 2, 3)), activations.amax((0, 2, 3))
    log_probabilities = logits.gather(-1, targets) - logits.logsumexp(-1, keepdim=True)
    return [mean, variance, low, high, log_probabilities, logits.argmax(-1)]
