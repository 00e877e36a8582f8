"""The two operators that have kernels in `csrc/`: depthwise correlation, and SiamMFF's gate."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker import kernels


class Correlation(nn.Module):
    """Correlates (batch, channels, S, S) with (batch, channels, K, K) by the fastest method."""

    def __init__(self, padding: int = 0) -> None:
        super().__init__()
        self.padding = padding

    def forward(self, search: Tensor, kernel: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return correlate_banded(search, kernel, self.padding)
        if _can_use_kernels(search):
            return correlate_cuda(search, kernel.to(search.dtype), self.padding)
        return correlate_grouped(search, kernel, self.padding)


def correlate_cuda(search: Tensor, kernel: Tensor, padding: int) -> Tensor:
    """Run the kernel in `csrc/` on torch's current stream. It has no gradient."""
    search, kernel = search.contiguous(), kernel.contiguous()
    output_shape = (search.shape[axis] + 2 * padding - kernel.shape[axis] + 1 for axis in (2, 3))
    output = search.new_empty((*search.shape[:2], *output_shape))
    with _use_current_stream(search) as stream:
        kernels.correlate(search, kernel, output, padding=padding, stream=stream)
    return output


def correlate_grouped(search: Tensor, kernel: Tensor, padding: int) -> Tensor:
    """Correlate by grouped convolution, which TensorRT rejects when the batch is dynamic."""
    planes = search.flatten(0, 1)
    filters = kernel.flatten(0, 1).unsqueeze(1)
    output = functional.conv2d(planes.unsqueeze(0), filters, padding=padding, groups=len(filters))
    return output.view(*search.shape[:2], *output.shape[2:])


def correlate_banded(search: Tensor, kernel: Tensor, padding: int) -> Tensor:
    """Correlate by one matrix product for each channel, which exports with a batch axis."""
    channels, size, kernel_size = int(search.shape[1]), int(search.shape[3]), int(kernel.shape[3])
    output_size = size + 2 * padding - kernel_size + 1
    tap, column, output = (
        torch.arange(n, device=search.device) for n in (kernel_size, size, output_size)
    )
    band = column[:, None] == output + tap[:, None, None] - padding
    toeplitz = kernel @ band.flatten(1).to(kernel.dtype)
    indices = (output[:, None] + tap - padding).flatten()
    if padding:  # One product both pads and gathers.
        rows = (indices[:, None] == column).to(search.dtype) @ search
    else:
        rows = search.index_select(2, indices)
    return rows.reshape(-1, channels, output_size, kernel_size * size) @ toeplitz.reshape(
        -1, channels, kernel_size * size, output_size
    )


class Gate(nn.Module):
    """`guided * sigmoid(logits) * blend`, as one kernel where that can be used."""

    def forward(self, guided: Tensor, logits: Tensor, blend: Tensor) -> Tensor:
        if not _can_use_kernels(guided):
            return guided * (torch.sigmoid(logits) * blend)
        guided, logits, blend = (tensor.contiguous() for tensor in (guided, logits, blend))
        output = torch.empty_like(guided)
        with _use_current_stream(output) as stream:
            kernels.gate(guided, logits, blend, output, stream=stream)
        return output


def _can_use_kernels(tensor: Tensor) -> bool:
    """The kernels have no gradient, and take FP32 and FP16."""
    is_supported = tensor.is_cuda and tensor.dtype in (torch.float32, torch.float16)
    return is_supported and not torch.is_grad_enabled() and kernels.is_available()


@contextmanager
def _use_current_stream(tensor: Tensor) -> Iterator[int]:
    """Select the tensor's device, and yield torch's stream on it."""
    with torch.cuda.device(tensor.device):
        yield torch.cuda.current_stream().cuda_stream
