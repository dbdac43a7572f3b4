// Registers torch.ops.fused_ops.bias_relu, for the CPU and for CUDA.
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

void launch_bias_relu(const float* input, const float* bias, float* output, int64_t size, int64_t width,
                      cudaStream_t stream);

static at::Tensor bias_relu_cpu(const at::Tensor& input, const at::Tensor& bias) { return input.add(bias).relu(); }

static at::Tensor bias_relu_cuda(const at::Tensor& input, const at::Tensor& bias) {
  TORCH_CHECK(bias.dim() == 1 && bias.size(0) == input.size(-1), "bias must match the last dimension of input");
  TORCH_CHECK(bias.device() == input.device(), "input and bias must be on the same GPU");
  c10::cuda::CUDAGuard guard(input.device());
  at::Tensor output = input.new_empty(input.sizes());
  if (output.numel() == 0) return output;
  launch_bias_relu(input.contiguous().data_ptr<float>(), bias.contiguous().data_ptr<float>(),
                   output.data_ptr<float>(), output.numel(), bias.size(0), at::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return output;
}

TORCH_LIBRARY(fused_ops, library) {
  library.def("bias_relu(Tensor input, Tensor bias) -> Tensor");
  library.impl("bias_relu", c10::DispatchKey::CPU, &bias_relu_cpu);
  library.impl("bias_relu", c10::DispatchKey::CUDA, &bias_relu_cuda);
}
