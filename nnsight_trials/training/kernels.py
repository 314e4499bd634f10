"""Faster float32 arithmetic on a CPU, for passes that are differentiated. The model itself is not touched."""

import contextlib
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

LEVELS = 2**16


def product(given: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(given, weight, bias, "none", [], "")


class FrozenProduct(torch.autograd.Function):
    """oneDNN's product has no backward. With frozen weights that is one more product, and no input need be kept."""

    @staticmethod
    def forward(ctx: Any, given: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.weight = weight
        return product(given, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return product(gradient, ctx.weight.T), None, None


def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    learnt = weight.requires_grad or (bias is not None and bias.requires_grad)
    if learnt or not input.dtype == weight.dtype == torch.float32 or weight.dim() != 2 or not input.numel():
        return functional.linear(input, weight, bias)
    return FrozenProduct.apply(input, weight, bias)


def dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> torch.Tensor:
    """torch draws one number for each element. Here one draw decides four, at a rate rounded to 1/65,536."""
    if not (training and p):
        return input
    dropped = min(round(p * LEVELS), LEVELS - 1)
    draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: input.numel()].view(input.shape).ge_(dropped - LEVELS // 2)
    return input * kept.to(input.dtype).mul_(LEVELS / (LEVELS - dropped))


class CpuKernels(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.linear:
            function = linear
        elif function is functional.dropout:
            function = dropout
        return function(*args, **kwargs or {})


def kernels_for(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    usable = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return CpuKernels() if usable and device.type == "cpu" else contextlib.nullcontext()
