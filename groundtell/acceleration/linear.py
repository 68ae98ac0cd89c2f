"""Float32 matrix products through oneDNN, where it is faster than MKL, to which torch sends them.

oneDNN copies a weight into its own layout first, and only AVX-512 repays that. Where MKL has those
instructions too, it pays for a few rows and a large weight alone. Weights that stay fixed are
copied once. The choice rests on no timing, so a run on one machine always gives the same results.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration.casts import as_autocast_would
from groundtell.acceleration.cpus import has_avx512, mkl_has_avx512
from groundtell.acceleration.fixed import derived, weights_are_fixed
from groundtell.acceleration.kernels import Kernel

LEAST_PRODUCT = 2**20  # multiplications; below it, choosing a kernel costs more than it saves
_CACHED = 2**17  # values
_FEW_ROWS = 128
_AVAILABLE = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _flops(inputs: torch.Size, weight: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * inputs.numel() * weight[0]


# For torch's FlopCounterMode, which does not know oneDNN's product.
FLOP_FORMULAS: dict[Any, Any] = {torch.ops.mkldnn._linear_pointwise: _flops} if _AVAILABLE else {}


def plain_cpu(values: Tensor) -> bool:
    """Whether hand-written CPU code may take them: neither autocast nor the compiler has a say."""
    exact = values.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")
    return values.device.type == "cpu" and exact and not Kernel.compiling


def _suits(inputs: Tensor, weight: Tensor) -> bool:
    if not has_avx512():
        return False
    if mkl_has_avx512():
        faster = _thin(inputs, weight) and weight.is_contiguous()
    else:  # few rows repay the copy only if the weight is small
        faster = inputs.numel() >= 32 * weight.shape[1] or weight.numel() <= _CACHED
    return faster and _takes(inputs, weight)


def _thin(inputs: Tensor, weight: Tensor) -> bool:
    return weight.numel() > _CACHED and inputs.numel() <= _FEW_ROWS * weight.shape[1]


def _takes(inputs: Tensor, weight: Tensor) -> bool:
    large, exact = inputs.numel() * len(weight) >= LEAST_PRODUCT, weight.dtype == torch.float32
    return large and exact and inputs.dtype == weight.dtype and _may_use_onednn(inputs)


def _may_use_onednn(values: Tensor) -> bool:
    """`torch.backends.mkldnn.enabled = False` leaves every product to torch."""
    return _AVAILABLE and bool(torch.backends.mkldnn.enabled) and plain_cpu(values)


def for_repeated_use(right: Tensor) -> Tensor:
    """A right-hand side of `product`, laid out for many products with few rows."""
    worth_a_copy = right.numel() > _CACHED and mkl_has_avx512() and _may_use_onednn(right)
    return right.T.contiguous().T if worth_a_copy else right


def in_few_lengths(rows: Tensor) -> Tensor:
    """Indices, filled with zeros to a multiple of 32: oneDNN compiles a kernel for each shape."""
    return F.pad(rows, (0, -len(rows) % 32))


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """[N, D] @ [D, D'] + bias, outside autograd."""
    if not _suits(left, right.T):
        return F.linear(left, right.T, bias)
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")
    return result


def products(left: Tensor, right: Tensor) -> Tensor:
    """[B, N, D] @ [B, D, D'], outside autograd."""
    if not _suits(left[0], right[0].T):
        return left @ right
    if len(left) == 1:
        return product(left[0], right[0])[None]
    result = left.new_empty(*left.shape[:2], right.shape[2])
    for row, first, second in zip(result, left, right, strict=True):
        row.copy_(product(first, second))  # while it is in the cache
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(inputs, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():  # someone differentiates twice
            return error @ weight, error.T @ inputs, error.sum(0) if wanted[2] else None
        return (
            product(error, weight) if wanted[0] else None,
            product(inputs.T, error).T if wanted[1] else None,
            error.sum(0) if wanted[2] else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    fixed = weights_are_fixed() and isinstance(weight, nn.Parameter)
    if fixed and _thin(inputs, weight) and _takes(inputs, weight):
        reorder = torch.ops.mkldnn._reorder_linear_weight
        blocked = derived(weight, lambda: reorder(weight, _FEW_ROWS // 2))
        found: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, blocked, bias, "none", [], "")
        return found
    if not _suits(inputs, weight):
        bias = None if bias is None else as_autocast_would(bias)
        return F.linear(inputs, as_autocast_would(weight), bias)
    outputs: Tensor = _Linear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return outputs.view(*inputs.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
