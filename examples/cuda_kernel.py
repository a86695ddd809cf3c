"""Runs a softmax that was written for CUDA, with blocks of 1,024 threads and warps of 32.

pip install "anygpu[cuda]"
"""

import numpy as np
from anygpu.cuda import RawKernel

SOURCE = r"""
template <class Combine>
__device__ float over_block(float value, float start, Combine combine) {
  __shared__ float of_warps[32];
  for (int step = 16; step > 0; step /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  for (int warp = 0; warp < blockDim.x / 32; ++warp) start = combine(start, of_warps[warp]);
  return start;
}

extern "C" __global__ void softmax(const float* x, float* y, int width) {
  x += blockIdx.x * width;
  y += blockIdx.x * width;
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) top = fmaxf(top, x[i]);
  top = over_block(top, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += expf(x[i] - top);
  sum = over_block(sum, 0, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[i] = expf(x[i] - top) / sum;
}
"""

softmax = RawKernel(SOURCE, "softmax")
rows, width = 8, 5000
x = np.random.default_rng(0).standard_normal((rows, width), np.float32)

# The same call takes the arrays of JAX, Keras and PyTorch.
(y,) = softmax((rows,), (1024,), (x, np.empty_like(x), width))

expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
print(f"largest relative difference from NumPy: {abs(y / expected - 1).max():.1e}")
