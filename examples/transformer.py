"""Replay one training step of a transformer layer, to find a GPU that computes wrongly.

On one GPU:  python examples/transformer.py
On several:  gpuchar run --config plugins=examples/transformer.py suites=transformer
"""

import os
from collections.abc import Callable

import gpuchar
from gpuchar.suite import replay_suite

HEAD_WIDTH, SEQUENCE_LENGTH = 64, 512


def make_step(width: int = 2048, batch: int = 16) -> Callable[[], dict[str, object]]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat its bits
    import torch

    torch.use_deterministic_algorithms(True)
    torch.manual_seed(1)
    place = {"device": "cuda", "dtype": torch.bfloat16}
    layer = torch.nn.TransformerEncoderLayer(width, width // HEAD_WIDTH, 4 * width, 0, batch_first=True, **place)
    tokens, target = torch.randn(2, batch, SEQUENCE_LENGTH, width, **place)
    names, weights = zip(*layer.named_parameters(), strict=True)

    def step() -> dict[str, object]:
        """The new weights are returned and not stored, so that each step starts from the same ones."""
        output = layer(tokens)
        loss = (output - target).float().square().mean()
        gradients = torch.autograd.grad(loss, weights)
        updated = [
            weight.detach().add(gradient, alpha=-0.1) for weight, gradient in zip(weights, gradients, strict=True)
        ]
        return {
            "output": output.detach(),
            "loss": loss.detach(),
            "gradients": dict(zip(names, gradients, strict=True)),
            "weights": dict(zip(names, updated, strict=True)),
        }

    return step


SUITE = replay_suite("transformer", make_step, seconds=30, width=2048, batch=16)

if __name__ == "__main__":
    print(result := gpuchar.replay(make_step(), seconds=10))  # noqa: T201
    raise SystemExit(0 if result.passed else 1)
