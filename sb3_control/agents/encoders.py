"""ML-Agents' encoders: five for images, and attention over the entities of buffer sensors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
"""Filters, kernel size and stride of each convolution."""
MIN_SIZES = {"simple": 20, "nature_cnn": 36, "match3": 5, "fully_connected": 1, "resnet": 15}
"""Shortest side of an image that each encoder takes."""
HEADS = 4
MIN_ENTITY_SQUARES = 0.01
"""Sum of squares below which a row of a buffer sensor is padding."""


class _ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-any-return, no-untyped-call]


def make_convolutions(name: str, channels: int, side: int) -> list[nn.Module]:
    """Return the layers of an image encoder that precede its linear layer.

    :param name: one of ML-Agents' ``vis_encode_type`` names
    :param side: the shortest side of the image
    """
    if side < MIN_SIZES[name]:
        raise ValueError(
            f"the image encoder {name} needs {MIN_SIZES[name]} pixels a side, but an image has {side}"
        )
    layers: list[nn.Module] = []
    if name == "resnet":
        for filters in (16, 32, 32):
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2)]
            layers += [_ResidualBlock(filters), _ResidualBlock(filters)]
            channels = filters
        return [*layers, nn.SiLU()]
    for filters, kernel, stride in CONVOLUTIONS[name]:
        layers += [nn.Conv2d(channels, filters, kernel, stride), nn.LeakyReLU()]
        channels = filters
    return layers


class Projection(nn.Module):
    """Linear layer with the small initial weights that attention needs to learn without a warm-up.

    It is no ``nn.Linear``, since SB3 would initialize that again.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, inputs) * (0.125 / width) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor) -> Tensor:
        return functional.linear(values, self.weight, self.bias)


class SetAttention(nn.Module):
    """Residual self-attention over a set of entities, which returns their mean.

    It keeps to the operators and the tensor ranks of ML-Agents' own, which Barracuda and Sentis both run.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.query, self.key, self.value, self.output = (Projection(width, width) for _ in range(4))

    def forward(self, entities: Tensor, is_padding: Tensor) -> Tensor:
        """Pool entities of shape (batch, count, width). ``is_padding`` is 1 or 0, of shape (batch, count)."""
        count, width = int(entities.shape[1]), self.width
        entities = functional.layer_norm(entities, (width,))
        query, key, value = (
            layer(entities).reshape(-1, count, HEADS, width // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # Scaling between the two transposes also keeps ONNX from merging them into one that Sentis lacks.
        scores = query @ (key * width**-0.5).transpose(2, 3) + is_padding.reshape(-1, 1, 1, count) * -1e6
        attended = (scores.softmax(dim=3) @ value).transpose(1, 2).reshape(-1, count, width)
        entities = functional.layer_norm(self.output(attended) + entities, (width,))
        is_real = 1 - is_padding
        return (entities * is_real.reshape(-1, count, 1)).sum(dim=1) / (
            is_real.sum(dim=1, keepdim=True) + 1e-7
        )


class BufferEncoder(nn.Module):
    """Encoder of buffer sensors, whose result does not depend on the order of their entities.

    :param own_size: the number of features from the agent's other sensors, which each entity gets too
    :param entity_sizes: the size of an entity in each buffer
    """

    def __init__(self, own_size: int, entity_sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self.width = width
        self.own = Projection(own_size, width) if own_size else None
        prefix = width if own_size else 0
        self.embeddings = nn.ModuleList(Projection(prefix + size, width) for size in entity_sizes)
        self.attention = SetAttention(width)

    def forward(self, own: Tensor | None, buffers: Sequence[Tensor]) -> Tensor:
        """Encode buffers of shape (batch, count, size)."""
        own = functional.silu(self.own(own)).reshape(-1, 1, self.width) if self.own else None
        embedded, padding = [], []
        for embedding, entities in zip(self.embeddings, buffers, strict=True):
            is_padding = (entities * entities).sum(dim=2) < MIN_ENTITY_SQUARES
            if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
                # Rows that are padding throughout the batch would only cost time.
                used = ~is_padding.all(dim=0)
                used[0] = True
                entities, is_padding = entities[:, used], is_padding[:, used]
            if own is not None:
                entities = torch.cat([concat([own] * int(entities.shape[1])), entities], dim=2)
            embedded.append(functional.silu(embedding(entities)))
            padding.append(is_padding.float())
        pooled: Tensor = self.attention(concat(embedded), concat(padding))
        return pooled


def concat(parts: list[Tensor]) -> Tensor:
    """Concatenate along the second axis. A single part gets no Concat node in ONNX."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
