// This file includes none of PyTorch's headers, because nvcc would parse them again for each SM.
#include <cstdint>

__global__ void bias_relu_kernel(const float* input, const float* bias, float* output, int64_t size, int64_t width) {
  int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < size) output[index] = fmaxf(input[index] + bias[index % width], 0);
}

void launch_bias_relu(const float* input, const float* bias, float* output, int64_t size, int64_t width,
                      cudaStream_t stream) {
  constexpr int threads = 256;
  bias_relu_kernel<<<(size + threads - 1) / threads, threads, 0, stream>>>(input, bias, output, size, width);
}
