"""PyTorch statement of the text and image models: the peer that Phasor is timed against.

Text parameters carry the Hugging Face Llama names, so one state dict serves both.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Shape:
    dim: int
    layers: int
    heads: int
    ffn: int
    vocab: int  # classes, for images
    tokens: int
    batch: int
    encoding: str = "rope"  # rope | tape | mixed (images)
    patch_values: int = 0  # values in one image patch; 0 for text
    eps: float = 1e-5
    base: float = 10000.0
    kv_heads: int = 0  # 0 for all; TAPE needs all


def rotate(x: Tensor, state: Tensor) -> Tensor:
    """Multiply x by the position state as complex numbers, both laid out as [real | imaginary]."""
    (a, b), (c, s) = x.chunk(2, -1), state.chunk(2, -1)
    return torch.cat((a * c - b * s, a * s + b * c), -1).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.s = s
        shared = s.dim // s.heads * (s.kv_heads or s.heads)
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(s.dim, width, bias=False) for width in (s.dim, shared, shared, s.dim)
        )

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor | None]:
        q, k, v = (
            p(x).unflatten(-1, (-1, self.s.dim // self.s.heads)).transpose(1, 2)
            for p in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k, causal = rotate(q, state), rotate(k, state), not self.s.patch_values
        grouped = q.shape[1] != k.shape[1]
        out = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)
        # Two calls: PyTorch's fused CPU kernel needs values as wide as the keys.
        mixed = None
        if self.s.encoding == "tape":
            mixed = F.scaled_dot_product_attention(q, k, state.to(q.dtype), is_causal=causal)
        return self.o_proj(out.transpose(1, 2).flatten(2)), mixed


class SwiGlu(nn.Module):
    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(s.dim, s.ffn, bias=False)
        self.up_proj = nn.Linear(s.dim, s.ffn, bias=False)
        self.down_proj = nn.Linear(s.ffn, s.dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class PositionMlp(nn.Module):
    def __init__(self, s: Shape) -> None:
        super().__init__()
        inner = 4 * s.heads
        self.up_proj = nn.Linear(s.heads, inner, bias=False)
        self.x_proj = nn.Linear(s.dim, inner, bias=False)
        self.down_proj = nn.Linear(inner, s.heads, bias=False)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        gate = F.silu(self.x_proj(x))
        mix = (self.down_proj.weight * gate.unsqueeze(-2)) @ self.up_proj.weight
        return (mix @ state.transpose(1, 2).to(mix.dtype)).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.self_attn = Attention(s)
        self.input_layernorm = nn.RMSNorm(s.dim, s.eps)
        self.post_attention_layernorm = nn.RMSNorm(s.dim, s.eps)
        self.mlp = SwiGlu(s)
        if s.encoding == "tape":
            self.head_gain = nn.Parameter(torch.zeros(s.heads))
            self.pe = PositionMlp(s)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        out, mixed = self.self_attn(self.input_layernorm(x), state)
        x = x + out
        update = self.mlp(self.post_attention_layernorm(x))
        if mixed is not None:
            state = state + self.head_gain[:, None, None] * mixed
            state = state + self.pe(update, state)
        return x + update, state


class TextModel(nn.Module):
    start: Tensor

    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.s = s
        self.model = nn.ModuleDict(
            {
                "embed_tokens": nn.Embedding(s.vocab, s.dim),
                "layers": nn.ModuleList(Block(s) for _ in range(s.layers)),
                "norm": nn.RMSNorm(s.dim, s.eps),
            }
        )
        self.lm_head = nn.Linear(s.dim, s.vocab, bias=False)
        # Made once: a compiler would fold these sines, in double, into every layer's kernels.
        width = s.dim // s.heads
        positions = torch.arange(s.tokens, dtype=torch.float64)
        channels = torch.arange(0, width, 2, dtype=torch.float64)
        angles = positions[:, None] * s.base ** (-channels / width)
        self.register_buffer("start", torch.cat((angles.cos(), angles.sin()), -1).float(), False)

    def forward(self, ids: Tensor) -> Tensor:
        s, x, state = self.s, self.model["embed_tokens"](ids), self.start[: ids.shape[1]]
        if s.encoding == "tape":
            state = state.expand(len(ids), s.heads, -1, -1)
        for layer in self.model["layers"].children():
            x, state = layer(x, state)
        return self.lm_head(self.model["norm"](x))


class ImageModel(nn.Module):
    """The same blocks over a square grid of patches, with Mixed RoPE and mean pooling."""

    grid: Tensor

    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.embed = nn.Linear(s.patch_values, s.dim)
        self.layers = nn.ModuleList(Block(s) for _ in range(s.layers))
        self.frequencies = nn.Parameter(torch.randn(s.layers, s.heads, 2, s.dim // s.heads // 2))
        self.norm = nn.RMSNorm(s.dim, s.eps)
        self.head = nn.Linear(s.dim, s.vocab)
        side = torch.arange(round(s.tokens**0.5)).float()
        self.register_buffer("grid", torch.cartesian_prod(side, side))

    def forward(self, patches: Tensor) -> Tensor:
        x = self.embed(patches).float()
        for layer, frequencies in zip(self.layers, self.frequencies, strict=True):
            angles = (self.grid[None, :, :, None] * frequencies[:, None]).sum(2)
            x, _ = layer(x, torch.cat((angles.cos(), angles.sin()), -1))
        return self.head(self.norm(x).mean(1))
