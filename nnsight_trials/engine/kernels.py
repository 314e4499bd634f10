"""A faster matrix product for float32 on a CPU."""

import torch


class OneDnnLinear(torch.nn.Linear):
    """torch sends float32 products to MKL, and oneDNN does the same arithmetic sooner. It has no backward."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.requires_grad or self.weight.requires_grad or input.dtype != torch.float32:
            return super().forward(input)
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_onednn(module: torch.nn.Module) -> None:
    if not (torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return
    for child in module.modules():
        if type(child) is torch.nn.Linear and child.weight.device.type == "cpu":
            child.__class__ = OneDnnLinear
