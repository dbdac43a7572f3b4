"""A bias and a ReLU in one CUDA kernel."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_kernels.so"))


class _BiasRelu(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, bias):
        output = torch.ops.fused_ops.bias_relu(inputs, bias)
        context.save_for_backward(output)
        return output

    @staticmethod
    def backward(context, gradient):
        (output,) = context.saved_tensors
        gradient = gradient * (output > 0)
        return gradient, gradient.reshape(-1, output.shape[-1]).sum(0)


bias_relu = _BiasRelu.apply
