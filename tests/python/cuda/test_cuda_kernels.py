"""CUDA source against NumPy. test_cuda_calls.py runs these again on a device with small groups."""

import math

import anygpu
import ml_dtypes
import numpy as np
import pytest
from anygpu.cuda import RawKernel
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("all_on_device")


def run(source, grid, block, *arguments, name="k", **options):
    return RawKernel(source, name)(grid, block, arguments, **options)


def floats(*shape):
    return np.random.randn(*shape).astype(np.float32)


def integers(*shape):
    return np.random.randint(-100, 100, shape).astype(np.int32)


def test_every_thread_has_its_own_position():
    source = """__global__ void k(int* out) {
      int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + hipBlockIdx_x;
      uint3 t = threadIdx;
      int thread = (t.z * blockDim.y + t.y) * blockDim.x + t.x;
      int at = block * blockDim.x * blockDim.y * blockDim.z + thread;
      out[at] += at; }"""
    (out,) = run(source, (2, 3, 2), (7, 11, 13), np.zeros(12 * 1001 + 1, np.int32))
    assert_array_equal(out, [*range(12 * 1001), 0])


def test_new_sizes_and_numbers_need_no_new_kernel():
    source = """extern "C" __global__ void k(const float* x, float* y, float a, size_t n) {
      for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] += a * x[i]; }"""
    known = []
    for n, a in (1000, 2), (777, np.float64(0.5)):
        x, y = floats(n), floats(n)
        expected = y + a * x
        assert run(source, n // 200, 64, x, y, a, n)[0] is y
        assert_allclose(y, expected, atol=1e-6)
        known.append(anygpu.stats()["kernels_built"])
    assert known[0] == known[1]


def test_jumps():
    source = """
    __device__ int steps(int n) { int count = 0;
      for (;;) { if (n == 1) return count; n = n % 2 ? 3 * n + 1 : n / 2; ++count; } }
    __global__ void k(int* out) {
      int i = threadIdx.x, sum = 0, j = 0;
      for (; j < 20; j++) { if (j % 3 == 0) continue; if (j > i) break;
        switch (j % 5) { case 0: sum += 1; case 1: sum += 10; break;
                         default: sum += 100; continue; case 4: sum += 1000; }
        sum *= 2; }
      do { if (--j & 1) continue; sum++; } while (j > 4);
      if (i == 7 || (i > 20 && (sum = -sum) < 0 && i % 2)) return;
      out[i] = sum + steps(i + 1); }"""

    def expected(i):
        total, n, steps = 0, i + 1, 0
        for j in range(21):
            if j == 20 or (j % 3 and j > i):
                break
            if j % 3:
                total += (11, 10, 100, 100, 1000)[j % 5]
                total *= 1 if j % 5 in (2, 3) else 2
        total += sum(k % 2 == 0 for k in range(min(4, j - 1), j))
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return 0 if i == 7 or (i > 20 and i % 2) else (-total if i > 20 else total) + steps

    assert_array_equal(
        run(source, 1, 30, np.zeros(30, np.int32))[0], list(map(expected, range(30)))
    )


def test_templates_structs_and_lambdas():
    source = """
    #define REPEAT(i, n) for (int i = 0; i < n; ++i)
    __constant__ int table[2][2] = {1, 2, {3}};
    enum class Way { Up = 1, Down = -1 };
    template <class T, int N> struct Row {
      T at[N]; T extra = 5;
      __device__ Row(const T* p, int step = 1) { REPEAT(i, N) at[i] = p[i * step]; }
      __device__ T& operator[](int i) { return at[i]; }
      template <class F> __device__ T fold(F f) const {
        T s = extra; REPEAT(i, N) s = f(s, at[i]); return s; }
    };
    struct Settings { char small; double scale; int2 pair; };
    template <class T> __device__ void swap(T& a, T& b) { T c = a; a = b; b = c; }
    __device__ void bump(int values[2], int* one) { values[1] += 7; ++*one; }
    template <class T, int N> __global__ void k(const T* x, T* y, Settings s) {
      Row<T, N> row(x + threadIdx.x * N), copy = row;
      swap(row[0], row[threadIdx.x % N]);
      int weight = 2, two[2] = {};
      auto before = [=](T a, T b) { return a * weight + b; };
      auto after = [&](T a, T b) { return a * weight + b; };
      bump(two, &weight);
      if constexpr (N > 8) asm("trap;");
      y[threadIdx.x] = row.fold(before) + copy.fold(after) * int(Way::Down) + two[0] + two[1] +
          table[threadIdx.x % 2][1] + s.small * s.scale + s.pair.y; }"""
    settings = np.array((-3, 2.0, (0, 9)), np.dtype("i1, f8, 2i4", align=True))
    x = integers(6, 3)
    (y,) = run(source, 1, 6, x, np.zeros(6, np.int32), settings, name="k<int, 3>")
    for i, row in enumerate(x.copy()):
        row[[0, i % 3]] = row[[i % 3, 0]]
        assert y[i] == np.polyval([5, *row], 2) - np.polyval([5, *x[i]], 3) + (12, 10)[i % 2]


def test_integers_follow_c():
    source = """__global__ void k(const int* x, long long* out) {
      int a = x[threadIdx.x]; unsigned char c = a; short s = a;
      long long* o = out + 9 * threadIdx.x;
      c += 200; s <<= 9; a *= 1.5f; bool b = a;
      *o++ = a / 7; *o++ = a % 7; *o++ = a >> 2; *o++ = (unsigned)a >> 2; *o++ = c; *o++ = s;
      *o++ = a * (1ll << 40); *o++ = b + (a < 1u); o[0] = __popc(a) + (o - out); }"""
    x = np.arange(-70, 70, 5, dtype=np.int32)
    a = (x * 1.5).astype(np.int64)
    ones = np.bitwise_count(a.astype(np.uint32)) + 9 * np.arange(28) + 8
    expected = [np.trunc(a / 7), np.fmod(a, 7), a >> 2, a % 2**32 >> 2, (x + 200) % 256]
    expected += [(x << 9).astype(np.int16), a << 40, np.ones(28), ones]
    assert_array_equal(run(source, 1, 28, x, np.zeros((28, 9), np.int64))[0].T, expected)


def test_mathematics():
    cases = {
        "expf(x) + __logf(y)": lambda x, y: np.exp(x) + np.log(y),
        "rsqrtf(y) * tanhf(x)": lambda x, y: np.tanh(x) / np.sqrt(y),
        "powf(y, x) + pow(x, 2)": lambda x, y: y**x + x**2,
        "erff(x) + atan2f(x, y)": lambda x, y: np.vectorize(math.erf)(x) + np.arctan2(x, y),
        "fmaxf(x, NAN) + min(x, y)": lambda x, y: x + np.minimum(x, y),
        "truncf(3 * x) + fmodf(x, y)": lambda x, y: np.trunc(3 * x) + np.fmod(x, y),
        "hypotf(x * 1e30f, y * 1e30f) / 1e30f + hypotf(0, 0)": np.hypot,
        "(x + 1e9) - 1e9 + copysignf(y, x)": lambda x, y: x + np.copysign(y, x),
    }
    lines = "".join(f"out[{i} * 50 + threadIdx.x] = {one};" for i, one in enumerate(cases))
    source = f"""__global__ void k(const float2* in, float* out) {{
      float x = in[threadIdx.x].x, y = in[threadIdx.x].y; {lines} }}"""
    x, y = floats(50), abs(floats(50)) + 0.5
    (out,) = run(source, 1, 50, np.stack([x, y], 1), np.zeros((len(cases), 50), np.float32))
    assert_allclose(out, [one(x, y) for one in cases.values()], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "dtype"), [("half", np.float16), ("nv_bfloat16", ml_dtypes.bfloat16)]
)
def test_16_bit_floats_round_after_each_operation(name, dtype):
    source = f"""#include <cuda_fp16.h>
    __global__ void k(const {name}* x, {name}* y, {name} a) {{
      float4 raw = reinterpret_cast<const float4*>(x)[threadIdx.x];
      {name}2* pairs = ({name}2*)&raw;
      for (int i = 0; i < 4; ++i) pairs[i] = __hmul2(pairs[i], pairs[3 - i / 2]);
      for (int i = 0; i < 8; ++i) y[8 * threadIdx.x + i] = (({name}*)pairs)[i] + a; }}"""
    x = floats(16, 4, 2).astype(dtype)
    expected = x.copy()
    for i in range(4):
        expected[:, i] *= expected[:, 3 - i // 2]
    assert_array_equal(run(source, 1, 16, x, np.zeros_like(x), 0.3)[0], expected + dtype(0.3))


def test_pointers_that_change_their_array_or_are_null():
    source = """struct Two { const int* from; int* to; };
    __global__ void k(const int* a, const int* b, const int* bias, int* out) {
      int own[2] = {3, 4};
      const int *p = a, *q = threadIdx.x % 2 ? b : own - threadIdx.x + 1;
      for (int i = 0; i < 3; ++i) {
        Two two = {p, out}; two.to[threadIdx.x] += two.from[threadIdx.x]; p = q; q = two.from; }
      if (bias != nullptr) out[threadIdx.x] += *bias; }"""
    a, b = integers(8), integers(8)
    expected = 2 * a + np.where(np.arange(8) % 2, b, 4)
    assert_array_equal(run(source, 1, 8, a, b, None, np.zeros_like(a))[0], expected)
    assert_array_equal(run(source, 1, 8, a, b, a[2:], np.zeros_like(a))[0], expected + a[2])


def test_arguments_that_overlap():
    source = """__global__ void k(const int* from, int* to) {
      for (int i = 0; i < 5; ++i) to[i] = 2 * from[i]; }"""
    x = np.ones(8, np.int32)
    run(source, 1, 1, x[1:], x[2:])
    assert_array_equal(x, [1, 1, 2, 4, 8, 16, 32, 1])


def test_a_tiled_product_in_blocks_of_1024():
    source = """__global__ void k(const float* a, const float* b, float* c, int n) {
      __shared__ float rows[32][32], columns[32][33];
      int x = threadIdx.x, y = threadIdx.y, i = blockIdx.y * 32 + y, j = blockIdx.x * 32 + x;
      float sum = 0;
      for (int t = 0; t < n; t += 32) {
        rows[y][x] = i < n && t + x < n ? a[i * n + t + x] : 0;
        columns[y][x] = j < n && t + y < n ? b[(t + y) * n + j] : 0;
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < 32; ++k) sum += rows[y][k] * columns[k][x];
        __syncthreads();
      }
      if (i < n && j < n) c[i * n + j] = sum; }"""
    a, b = (integers(70, 70).astype(np.float32) for _ in range(2))
    assert_array_equal(run(source, (3, 3), (32, 32), a, b, np.zeros_like(a), 70)[0], a @ b)


def test_threads_that_return_before_a_barrier():
    source = """__global__ void k(int* x, int n) {
      extern __shared__ char raw[];
      int* kept = (int*)raw; short* low = (short*)(kept + n);
      if (threadIdx.x >= n) return;
      x += blockIdx.x * n;
      low[threadIdx.x] = kept[threadIdx.x] = x[threadIdx.x];
      int positive = __syncthreads_count(x[threadIdx.x] > 0);
      x[threadIdx.x] = kept[n - 1 - threadIdx.x] + low[0] + positive; }"""
    x = integers(2, 601)
    expected = x[:, ::-1] + x[:, :1] + (x > 0).sum(1, keepdims=True)
    assert_array_equal(run(source, 2, 701, x, 601, shared_mem=601 * 6)[0], expected)


def test_a_warp_that_counts_on_running_in_step():
    source = """__global__ void k(const int* x, int* out) {
      __shared__ int part[512]; int t = threadIdx.x;
      part[t] = x[blockIdx.x * 512 + t]; __syncthreads();
      for (int s = blockDim.x / 2; s > 32; s >>= 1) {
        if (t < s) part[t] += part[t + s]; __syncthreads(); }
      if (t < 32) { volatile int* v = part; for (int s = 32; s; s /= 2) v[t] += v[t + s]; }
      if (t == 0) out[blockIdx.x] = part[0]; }"""
    x = integers(3, 512)
    assert_array_equal(run(source, 3, 512, x, np.zeros(3, np.int32))[0], x.sum(1))


def test_shuffles_and_votes():
    source = """__global__ void k(const int* x, long long* out) {
      int v = x[threadIdx.x]; out += 7 * threadIdx.x;
      out[0] = __shfl_sync(~0u, v, 35, 8); out[1] = __shfl_up_sync(~0u, v, 3);
      out[2] = __shfl_down_sync(~0u, v * (1ll << 35), 5, 16); out[3] = __shfl_xor(float(v), 9);
      out[4] = __ballot_sync(~0u, v > 0);
      if (v % 2) out[5] = __activemask();
      if (threadIdx.x >= 64) out[6] = __any_sync(~0u, v > 95) + 2 * __all_sync(~0u, v > -95); }"""
    x, t = integers(320), np.arange(320)
    warps = x.reshape(-1, 32)
    bits = [np.repeat(holds @ 2 ** np.arange(32), 32) for holds in (warps > 0, warps % 2 != 0)]
    votes = np.repeat((warps > 95).any(1) + 2 * (warps > -95).all(1), 32)
    expected = [x[t // 8 * 8 + 3], x[np.where(t % 32 < 3, t, t - 3)]]
    expected += [x[np.where(t % 16 < 11, t + 5, t)] * np.int64(2**35), x[t ^ 9], bits[0]]
    expected += [bits[1] * (x % 2), votes * (t >= 64)]
    assert_array_equal(run(source, 1, 320, x, np.zeros((320, 7), np.int64))[0].T, expected)


def test_warps_that_loop_for_different_times():
    source = """__global__ void k(const int* x, int* out, int rows) {
      int warp = threadIdx.x / warpSize, lane = threadIdx.x % warpSize;
      if (warp == 2) return;
      for (int row = warp; row < rows; row += blockDim.x / 32) {
        if (row % 7 == 3) continue;
        int sum = x[row * 32 + lane];
        for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (row == 19) break;
        if (lane == row % 32) out[row] = sum;
      } }"""
    x, rows = integers(45, 32), np.arange(45)
    is_left_out = (rows % 12 == 2) | (rows % 7 == 3)
    is_left_out[[19, 31, 43]] = True
    (out,) = run(source, 1, 384, x, np.zeros(45, np.int32), 45)
    assert_array_equal(out, np.where(is_left_out, 0, x.sum(1)))


def test_cooperative_groups():
    source = """#include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __device__ int2 span(int2 a, int2 b) { return {min(a.x, b.x), max(a.y, b.y)}; }
    __global__ void k(const int* x, int* out) {
      auto tile = cg::tiled_partition<8>(cg::this_thread_block());
      int2 both = cg::reduce(tile, make_int2(x[threadIdx.x], x[threadIdx.x]), span);
      both.y += cg::reduce(tile, x[threadIdx.x], cg::plus<int>());
      if (tile.thread_rank() == 0) memcpy(out + 2 * tile.meta_group_rank(), &both, 8); }"""
    x = integers(6, 8)
    (out,) = run(source, 1, 48, x, np.zeros((6, 2), np.int32))
    assert_array_equal(out.T, [x.min(1), x.max(1) + x.sum(1)])


def test_a_barrier_that_only_some_blocks_reach():
    source = """__global__ void k(int* x) {
      __shared__ int kept[96]; int t = threadIdx.x, v = x[blockIdx.x * 96 + t];
      if (blockIdx.x % 2) { if (t >= 32) v += __shfl_xor_sync(~0u, v, 1); if (t % 3) v *= 2; }
      kept[t] = v; __syncthreads();
      if (t % 5) x[blockIdx.x * 96 + t] = kept[95 - t]; }"""
    x, t = integers(2, 96), np.arange(96)
    kept = np.stack([x[0], (x[1] + x[1, t ^ 1] * (t >= 32)) * np.where(t % 3, 2, 1)])
    assert_array_equal(run(source, 2, 96, x.copy())[0], np.where(t % 5, kept[:, ::-1], x))


def test_a_loop_whose_counter_doubles_between_barriers():
    source = """__global__ void k(int* x) {
      __shared__ int part[256]; uint t = threadIdx.x;
      part[t] = x[t]; __syncthreads();
      for (uint s = 1; s < blockDim.x; s *= 2) {
        if (t % (2 * s) == 0) part[t] += part[t + s]; __syncthreads(); }
      if (t == 0) x[0] = part[0]; }"""
    assert run(source, 1, 256, np.arange(256, dtype=np.int32))[0][0] == 255 * 128


def test_warps_that_meet_at_barriers_in_two_arms():
    source = """__global__ void k(int* x) {
      __shared__ int box[256]; int t = threadIdx.x;
      if (t < 256) { __syncthreads(); box[t] *= 2; __syncwarp(); __syncthreads(); }
      else { box[t - 256] = x[t]; __syncthreads(); MORE __syncthreads(); x[t] = box[511 - t]; } }"""
    x = integers(512)
    expected = [*x[:256], *2 * x[:255:-1]]
    assert_array_equal(run(source.replace("MORE", ""), 1, 512, x)[0], expected)
    with pytest.raises(RuntimeError, match="both arms"):
        run(source.replace("MORE", "for (int i = 0; i < *x; ++i)"), 1, 512, x)


def test_first_values():
    source = """struct Pair { int a = 1, b = a + 4; float rest[2]; };
    struct Counter { int n; __device__ Counter() : n(7) {} };
    struct Both { Counter counter; int zero; };
    constexpr int odd[] = {3, 5, 7};
    __device__ float second(const int p[]) { auto q = p + 1; return q[0]; }
    __global__ void k(float* out, int n) {
      Pair pair = {n}; Both both = {}; half halves[3] = {1.5f, n}; float4 four = float4();
      float all[] = {pair.b + pair.rest[1], both.counter.n + both.zero, second(&odd[1]),
                     float(halves[0] + halves[1] + halves[2]), four.w, (n++, 3) + 0};
      bool is_set;
      if (is_set = n > 99; n > 2) out[threadIdx.x] = all[threadIdx.x] + is_set; }"""
    assert_array_equal(run(source, 1, 6, np.ones(6, np.float32), 2)[0], [6, 7, 7, 3.5, 0, 3])


def test_atomics():
    source = """__global__ void k(const int* x, int* counts, float* sums, half* halves,
      unsigned* rest) {
      __shared__ float part[4];
      if (threadIdx.x < 4) part[threadIdx.x] = 0;
      __syncthreads();
      int v = x[blockIdx.x * blockDim.x + threadIdx.x];
      atomicAdd(&counts[v & 3], 1); atomicMin(counts + 4, v); atomicAdd(part + (v & 3), v);
      atomicAdd(halves + (v & 3), half(1)); atomicInc(rest, 99); atomicMax(rest + 1, v);
      if (atomicCAS(rest + 2, 0, 5) == 0) atomicSub(rest + 3, 2);
      __syncthreads();
      if (threadIdx.x < 4) atomicAdd(sums + threadIdx.x, part[threadIdx.x]); }"""
    x = integers(3 * 310)
    zeros = np.zeros(5, np.int32), np.zeros(4, np.float32), np.zeros(4, np.float16)
    counts, sums, halves, rest = run(source, 3, 310, x, *zeros, np.zeros(4, np.uint32))
    assert_array_equal(counts, [*np.bincount(x & 3), x.min()])
    assert_array_equal(sums, np.bincount(x & 3, x))
    assert_array_equal(halves, np.bincount(x & 3))
    assert_array_equal(rest, [30, x.astype(np.uint32).max(), 5, 2**32 - 2])


def test_atomics_of_64_bits():
    source = "__global__ void k(double* sum) { atomicAdd(sum, threadIdx.x + 1e10); }"
    assert run(source, 4, 100, np.zeros(1))[0] == 4 * 4950 + 4e12


@pytest.mark.parametrize("width", [0, 32])
def test_a_loop_of_shuffles_behind_returns(width):
    """With no width, no thread comes to the loop, which would never end."""
    source = """__global__ void k(int* x, int rows, int width) {
      if (threadIdx.x / 32 >= rows) return;
      if (width == 0) return;
      int sum = x[threadIdx.x];
      for (int d = 1; d != width; d = d * 2 % 63) sum += __shfl_xor_sync(~0u, sum, d);
      x[threadIdx.x] = sum; }"""
    x = integers(4, 32)
    expected = x.copy()
    if width:
        expected[:3] = x[:3].sum(1, keepdims=True)
    assert_array_equal(run(source, 1, 128, x, 3, width)[0], expected)
