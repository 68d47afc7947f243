"""group-vit in PyTorch, with Phasor's weights: for timing, and for the tests' fixtures."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class GroupShape:
    """The defaults are those of `phasor bench vit --model group-vit`."""

    group: str = "p4"
    kernel_basis: str = "pixel"
    stem_kernel: int = 5
    stem_stride: int = 1
    qkv_kernel: int = 3
    group_pool: str = "max"
    stages: tuple[int, ...] = (2,)
    window: int = 0
    shift_windows: bool = False
    dim: int = 32
    heads: int = 2
    ffn: int = 128
    side: int = 28
    channels: int = 1
    patch: int = 4
    classes: int = 10

    @property
    def rotations(self) -> int:
        return int(self.group.strip("pm"))

    @property
    def size(self) -> int:
        return self.rotations * (2 if self.group.endswith("m") else 1)


def elements(s: GroupShape) -> Tensor:
    """[size, 2, 2]: the turns, and then each of them after a mirror."""
    angle = torch.arange(s.size, dtype=torch.float64) * (2 * math.pi / s.rotations)
    sign = 1 - 2 * (torch.arange(s.size) // s.rotations)
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sign * sin, sin, sign * cos], -1).view(-1, 2, 2)


def quotients(s: GroupShape) -> Tensor:
    """[a, b] is the number of a^-1 b."""
    g = elements(s)
    return ((g.mT[:, None] @ g)[:, :, None] - g).abs().sum((-1, -2)).argmin(-1)


def box_mean(filters: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(F.pad(filters, [side - 1] * 4), side, 1)


def basis(s: GroupShape, k: int) -> Tensor:
    """[size, functions, k, k]: each function at the offsets that an element turns back."""
    if s.kernel_basis == "rings" and k % 2 == 0:
        return box_mean(basis(s, k - 1), 2)
    line = torch.arange(k, dtype=torch.float64) - (k - 1) / 2
    offsets = torch.stack(torch.meshgrid(line, -line, indexing="xy"), -1)
    x, y = (offsets @ elements(s)[:, None]).unbind(-1)
    radius, angle = x.hypot(y), y.atan2(x)
    if s.kernel_basis == "pixel":
        inside = radius[0] <= (k / 2 if s.rotations > 4 else k)
        spikes = torch.eye(k * k, dtype=torch.float64)[inside.flatten()].view(1, -1, k, k)
        where = torch.stack([x, -y], -1) * 2 / k
        return inside * F.grid_sample(spikes.expand(s.size, -1, -1, -1), where, align_corners=False)
    functions = []
    for r in range(k // 2 + 1):
        width, highest = (
            (0.005, 0) if r == 0 else (0.4, 2) if r == k // 2 else (0.6, [2, 3, 6][r - 1])
        )
        ring = torch.exp(-((radius - r) ** 2) / (2 * width**2))
        functions.append(ring / ring[0].norm())
        for j in range(1, highest + 1):
            couple = torch.stack([(j * angle).cos(), (j * angle).sin()]) * ring * (radius > 0)
            functions += list(couple * math.sqrt(2) / couple[:, 0].norm())
    return torch.stack(functions, 1)


class Convolution(nn.Module):
    """On [batch, y, x, channels]. With `lifts` the input's channels are not fields."""

    filters: Tensor
    turns: Tensor

    def __init__(
        self,
        s: GroupShape,
        width: int,
        out: int,
        k: int = 1,
        stride: int = 1,
        mean: int = 1,
        lifts: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.padding = stride, (k + mean - stride) // 2
        turns = torch.zeros(s.size, 1, dtype=torch.long) if lifts else quotients(s)
        self.register_buffer("filters", box_mean(basis(s, k), mean).float(), persistent=False)
        self.register_buffer("turns", turns, persistent=False)
        cols = self.filters.shape[1] * width
        self.weight = nn.Parameter(torch.randn(out // s.size, cols) / math.sqrt(cols))

    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        weight = self.weight if scale is None else scale * self.weight
        functions, k = self.filters.shape[1:3]
        turned = weight.view(len(weight), functions, -1, self.turns.shape[1])[..., self.turns]
        if k == 1 and self.stride == 1:
            return F.linear(x, turned[:, 0].transpose(1, 2).reshape(-1, x.shape[-1]))
        kernel = torch.einsum("hfyx,ofchg->ohyxcg", self.filters, turned)
        kernel = kernel.reshape(-1, k, k, x.shape[-1]).permute(0, 3, 1, 2)
        return F.conv2d(x.permute(0, 3, 1, 2), kernel, None, self.stride, self.padding).permute(
            0, 2, 3, 1
        )


class Norm(nn.Module):
    def __init__(self, s: GroupShape, width: int) -> None:
        super().__init__()
        self.size = s.size
        self.weight = nn.Parameter(torch.ones(width // s.size))
        self.bias = nn.Parameter(torch.zeros(width // s.size))

    def forward(self, x: Tensor) -> Tensor:
        gain, bias = (p[:, None].expand(-1, self.size).flatten() for p in (self.weight, self.bias))
        return F.layer_norm(x, x.shape[-1:], gain, bias)


def cut_windows(x: Tensor, window: int) -> Tensor:
    """[batch, y, x, channels] to [batch, windows, positions, channels]."""
    tiles = x.unflatten(2, (-1, window)).unflatten(1, (-1, window)).transpose(2, 3)
    return tiles.flatten(3, 4).flatten(1, 2)


def attend(qkv: Tensor, heads: int, window: int, shift: int) -> Tensor:
    """Shifted windows wrap around, and a mask parts what the wrapping joined."""
    batch, side = qkv.shape[:2]
    mask = None
    if shift:
        qkv = qkv.roll((shift, shift), (1, 2))
        wrapped = torch.arange(side, device=qkv.device) < shift
        region = cut_windows((2 * wrapped[:, None] + wrapped)[None, :, :, None], window)[0]
        mask = (region == region.mT).repeat(batch, 1, 1)[:, None]
    rows = cut_windows(qkv, window).flatten(0, 1).unflatten(-1, (3, heads, -1))
    q, k, v = (part.transpose(1, 2) for part in rows.unbind(2))
    if q.is_cuda:
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
    else:  # on so few tokens, four times as fast as the CPU's fused attention
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        mixed = (scores if mask is None else scores.masked_fill(~mask, -math.inf)).softmax(-1) @ v
    tiles = mixed.transpose(1, 2).reshape(batch, side // window, side // window, window, window, -1)
    out = tiles.transpose(2, 3).reshape(batch, side, side, -1)
    return out.roll((-shift, -shift), (1, 2)) if shift else out


class Block(nn.Module):
    def __init__(self, s: GroupShape, stage: int, side: int, odd: bool) -> None:
        super().__init__()
        width, ffn = s.dim << stage, s.ffn << stage
        self.heads, self.window = s.heads << stage, min(s.window or side, side)
        self.shift = self.window // 2 if s.shift_windows and odd and self.window < side else 0
        self.attention_norm, self.ffn_norm = Norm(s, width), Norm(s, width)
        self.qkv = Convolution(s, width, 3 * width, s.qkv_kernel)
        self.out = Convolution(s, width, width)
        self.up, self.down = Convolution(s, width, ffn), Convolution(s, ffn, width)
        self.attention_scale, self.ffn_scale = (nn.Parameter(torch.ones(1)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        mixed = attend(self.qkv(self.attention_norm(x)), self.heads, self.window, self.shift)
        x = x + self.out(mixed, self.attention_scale)
        return x + self.down(F.gelu(self.up(self.ffn_norm(x))), self.ffn_scale)


def shrinking(s: GroupShape, width: int, out: int, side: int, stride: int) -> Convolution:
    return Convolution(s, width, out, 3, stride, mean=(side - 1) % stride + 1)


class GroupVit(nn.Module):
    def __init__(self, s: GroupShape) -> None:
        super().__init__()
        self.shape, left = s, s.patch // s.stem_stride
        halvings = (left & -left).bit_length() - 1
        factors = [f for f in [2] * halvings + [left >> halvings] if f > 1]
        self.pool = factors.pop(0) if factors and s.stem_stride == 1 else 1
        widths = [s.dim]
        for _ in factors:
            fields = widths[0] // s.size
            widths.insert(0, (fields // 2 if fields >= 8 else fields) * s.size)
        lifting = Convolution(s, s.channels, widths[0], s.stem_kernel, s.stem_stride, lifts=True)
        self.stem, side = nn.ModuleList([lifting]), s.side // s.stem_stride // self.pool
        for i, factor in enumerate(factors):
            self.stem.append(shrinking(s, widths[i], widths[i + 1], side, factor))
            side //= factor
        for layer, width in zip(self.stem, widths[:-1] or widths, strict=False):
            layer.norm = Norm(s, width)

        self.stages, self.layers = nn.ModuleDict(), nn.ModuleList()
        for stage, depth in enumerate(s.stages):
            width = s.dim << stage
            if stage:
                self.stages[str(stage)] = shrinking(s, width // 2, width, side, 2)
                self.stages[str(stage)].norm = Norm(s, width // 2)
                side = (side + 1) // 2
            self.layers.extend(Block(s, stage, side, i % 2 == 1) for i in range(depth))
        self.norm = nn.LayerNorm(width // s.size)
        self.classifier = nn.Linear(width // s.size, s.classes)

    def forward(self, x: Tensor) -> Tensor:
        """From [batch, y, x, channels] to logits."""
        for i, layer in enumerate(self.stem):
            x = F.gelu(layer.norm(layer(x))) if hasattr(layer, "norm") else layer(x)
            if i == 0 and self.pool > 1:
                x = F.avg_pool2d(x.permute(0, 3, 1, 2), self.pool).permute(0, 2, 3, 1)
        blocks = iter(self.layers)
        for stage, depth in enumerate(self.shape.stages):
            if stage:
                join = self.stages[str(stage)]
                x = join(join.norm(x))
            for _ in range(depth):
                x = next(blocks)(x)
        fields = x.unflatten(-1, (-1, self.shape.size))
        pooled = fields.amax(-1) if self.shape.group_pool == "max" else fields.mean(-1)
        return self.classifier(self.norm(pooled.mean((1, 2))))
