// What device code may use of CUDA and HIP. A function that is marked with _STEP is one step of
// src/kernel/thread_code.hpp. One that has no body is refused where it is called.
#pragma clang system_header
#define _STEP(words) __attribute__((annotate(words)))
#define __global__ _STEP("global")
#define __shared__ _STEP("shared")
#define __constant__ _STEP("constant")
#define __device__
#define __host__
#define __noinline__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_expect(x, usual) (x)
#define assert(...) ((void)0)
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDA_ARCH__ 600
#define __HIP_PLATFORM_NVIDIA__ 1  // Of HIP's two, it is the one with warps of 32.
#define NULL nullptr
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_EPSILON __DBL_EPSILON__
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0u)
#define M_PI 3.141592653589793
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#define M_2_SQRTPI 1.1283791670955126
#define _T1 template <class T>
#define _T2 template <class T, class U>

// Types.
typedef signed char int8_t; typedef short int16_t; typedef int int32_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t, ushort; typedef unsigned uint32_t, uint;
typedef long ptrdiff_t; typedef unsigned long size_t, uintptr_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
#define _VECTORS(T, N) \
  struct __align__(2 * sizeof(T)) N##2 { T x, y; }; \
  struct N##3 { T x, y, z; }; \
  struct __align__(sizeof(T) < 8 ? 4 * sizeof(T) : 16) N##4 { T x, y, z, w; }; \
  inline N##2 make_##N##2(T x, T y) { return {x, y}; } \
  inline N##3 make_##N##3(T x, T y, T z) { return {x, y, z}; } \
  inline N##4 make_##N##4(T x, T y, T z, T w) { return {x, y, z, w}; }
_VECTORS(int8_t, char) _VECTORS(uint8_t, uchar) _VECTORS(short, short) _VECTORS(ushort, ushort)
_VECTORS(int, int) _VECTORS(uint, uint) _VECTORS(long, long) _VECTORS(int64_t, longlong)
_VECTORS(uint64_t, ulonglong) _VECTORS(float, float) _VECTORS(double, double)
typedef uint3 dim3;
uint __position(int) _STEP("position add");
#define _POSITION(name, n) const uint3 name _STEP("position") = {__position(n), __position(n + 1), __position(n + 2)};
_POSITION(threadIdx, 0) _POSITION(blockIdx, 3) _POSITION(blockDim, 6) _POSITION(gridDim, 9)
#define _HIP_AXES(hip, name) const uint hip##_x = name.x, hip##_y = name.y, hip##_z = name.z;
_HIP_AXES(hipThreadIdx, threadIdx) _HIP_AXES(hipBlockIdx, blockIdx)
_HIP_AXES(hipBlockDim, blockDim) _HIP_AXES(hipGridDim, gridDim)
constexpr int warpSize = 32;

namespace std {
using ::int32_t, ::int64_t, ::size_t, ::uint8_t, ::uint32_t, ::uint64_t;
_T2 struct is_same { static constexpr bool value = __is_same(T, U); };
_T2 constexpr bool is_same_v = __is_same(T, U);
template <bool, class T = void> struct enable_if {};
_T1 struct enable_if<true, T> { typedef T type; };
template <bool holds, class T = void> using enable_if_t = typename enable_if<holds, T>::type;
_T1 struct numeric_limits {
  static constexpr T max() {
    if constexpr (__is_floating_point(T)) return sizeof(T) == 4 ? FLT_MAX : DBL_MAX;
    else return ~0ull >> (64 - 8 * sizeof(T) + __is_signed(T));
  }
  static constexpr T lowest() { return __is_floating_point(T) ? -max() : -max() - 1; }
  static constexpr T infinity() { return __is_floating_point(T) ? T(INFINITY) : 0; }
};
}
#define _NUMBER(T) std::enable_if_t<__is_arithmetic(T) || __is_enum(T), int> = 0
#define _SAME(T) std::enable_if_t<true, T>
template <class To, class From> To __bits(From) _STEP("apply bitcast");
#define _CAST(To, name, From, ...) inline To name(From x) { return __VA_ARGS__; }
_CAST(int, __float_as_int, float, __bits<int>(x)) _CAST(float, __int_as_float, int, __bits<float>(x))
_CAST(uint, __float_as_uint, float, __bits<uint>(x)) _CAST(float, __uint_as_float, uint, __bits<float>(x))
_CAST(int64_t, __double_as_longlong, double, __bits<int64_t>(x))
_CAST(double, __longlong_as_double, int64_t, __bits<double>(x))

// Mathematics. An integer counts as a double.
float __floating(float); _T1 double __floating(T);
#define _UNARY(name, fn) float name##f(float) _STEP("apply " #fn); float name(float) _STEP("apply " #fn); \
  double name(double) _STEP("apply " #fn); namespace std { using ::name; } \
  template <class T, std::enable_if_t<__is_integral(T), int> = 0> double name(T x) { return name(double(x)); }
#define _PLAIN(name) _UNARY(name, name)
#define _FAST(name) _PLAIN(name) float __##name##f(float) _STEP("apply " #name);
#define _BINARY(name, ...) template <class T, class U, _NUMBER(T), _NUMBER(U)> auto name(T a, U b) { \
    decltype(__floating(a) + __floating(b)) x = a, y = b; \
    return __VA_ARGS__; } \
  inline float name##f(float x, float y) { return name(x, y); } namespace std { using ::name; }
_FAST(exp) _FAST(log) _FAST(log2) _FAST(log10) _FAST(sin) _FAST(cos) _FAST(tan) _PLAIN(exp2) _PLAIN(expm1)
_PLAIN(log1p) _PLAIN(sqrt) _PLAIN(rsqrt) _PLAIN(cbrt) _PLAIN(tanh) _PLAIN(sinh) _PLAIN(cosh) _PLAIN(asin)
_PLAIN(acos) _PLAIN(asinh) _PLAIN(acosh) _PLAIN(atanh) _PLAIN(erf) _PLAIN(erfc) _PLAIN(floor) _PLAIN(ceil)
_UNARY(fabs, abs) _UNARY(round, round_away) _UNARY(rint, round_even) _UNARY(nearbyint, round_even)
_T1 T __pow(T, T) _STEP("apply pow"); _T1 T __atan2(T, T) _STEP("apply atan2"); _T1 T __rem(T, T) _STEP("apply rem");
_T1 T __select(bool, T, T) _STEP("apply select");
_T1 bool signbit(T x) { return sizeof(T) == 4 ? __float_as_int(x) < 0 : __double_as_longlong(x) < 0; }
_BINARY(pow, y == 2 ? x * x : __pow(x, y)) _BINARY(atan2, __atan2(x, y)) _BINARY(fmod, __rem(x, y))
_BINARY(fmax, __select((x > y) | (y != y), x, y)) _BINARY(fmin, __select((x < y) | (y != y), x, y))
_BINARY(copysign, __select(signbit(y), -fabs(x), fabs(x)))
_T1 T __hypot(T low, T high) { return low == 0 || high == INFINITY ? high : high * sqrt(1 + low / high * (low / high)); }
_BINARY(hypot, fabs(x) < fabs(y) || fabs(y) == INFINITY ? __hypot(fabs(x), fabs(y)) : __hypot(fabs(y), fabs(x)))
#define _EXTREME(name, sign) template <class T, class U, _NUMBER(T), _NUMBER(U)> constexpr auto name(T a, U b) { \
    decltype(a + b) x = a, y = b; return (x sign y) | (y != y) ? x : y; }
_EXTREME(max, >) _EXTREME(min, <)
template <class T, _NUMBER(T)> T __abs(T) _STEP("apply abs");
template <class T, _NUMBER(T)> T abs(T x) { if constexpr (__is_unsigned(T)) return x; else return __abs(x); }
_T1 bool isnan(T x) { return x != x; } _T1 bool isinf(T x) { return fabs(x) == INFINITY; }
_T1 bool isfinite(T x) { return fabs(x) < INFINITY; }
_T1 T fma(T a, _SAME(T) b, _SAME(T) c) { return a * b + c; }
_T1 auto trunc(T x) { return copysign(floor(fabs(x)), x); } _T1 auto atan(T x) { return atan2(x, T(1)); }
namespace std { using ::abs, ::max, ::min, ::isnan, ::isinf, ::isfinite, ::trunc, ::atan; }
inline float fmaf(float a, float b, float c) { return a * b + c; }
inline float __fmaf_rn(float a, float b, float c) { return a * b + c; }
inline void sincosf(float x, float* s, float* c) { *s = sinf(x), *c = cosf(x); }
#define __sincosf sincosf
#define __powf powf
#define _PAIR(T, name, ...) inline T name(T x, T y) { return __VA_ARGS__; }
_PAIR(float, __fdividef, x / y) _PAIR(float, fdividef, x / y) _PAIR(float, __fdiv_rn, x / y)
_PAIR(int, __mul24, (x << 8 >> 8) * (y << 8 >> 8)) _PAIR(uint, __umul24, (x << 8 >> 8) * (y << 8 >> 8))
_PAIR(uint, __umulhi, uint64_t(x) * y >> 32)
_CAST(float, truncf, float, trunc(x)) _CAST(float, atanf, float, atan(x)) _CAST(float, __frcp_rn, float, 1 / x)
_CAST(float, __saturatef, float, fminf(fmaxf(x, 0), 1)) _CAST(float, __fsqrt_rn, float, sqrtf(x))
_CAST(int, __float2int_rn, float, rintf(x)) _CAST(int, __float2int_rd, float, floorf(x))
_CAST(int, __float2int_rz, float, x) _CAST(float, __int2float_rn, int, x)
_T1 T __count(T) _STEP("apply popcount"); _T1 T __zeros(T) _STEP("apply clz");
_CAST(int, __popc, uint, __count(x)) _CAST(int, __popcll, uint64_t, __count(x)) _CAST(int, __clz, uint, __zeros(x))
_CAST(int, __clzll, uint64_t, __zeros(x)) _CAST(int, __ffs, uint, 32 - __zeros(x & -x))

// 16-bit floats, which are computed in 32 bits and rounded.
template <class Format> struct __narrow {
  ushort __x;
  __narrow() = default;
  template <class T, _NUMBER(T)> __narrow(T x) : __x(__bits<ushort>(Format(float(x)))) {}
  operator float() const { return float(__bits<Format>(__x)); }
};
_T1 struct __align__(4) __pair { T x, y; };
#define _OPERATOR(sign, name) \
  _T1 __narrow<T> operator sign(__narrow<T> a, __narrow<T> b) { return float(a) sign float(b); } \
  _T1 __pair<T> operator sign(__pair<T> a, __pair<T> b) { return {a.x sign b.x, a.y sign b.y}; } \
  _T2 __narrow<T>& operator sign##=(__narrow<T>& a, U b) { return a = a sign __narrow<T>(b); } \
  _T1 __pair<T>& operator sign##=(__pair<T>& a, __pair<T> b) { return a = a sign b; } \
  _T1 T name(T a, _SAME(T) b) { return a sign b; } _T1 T name##2(T a, T b) { return a sign b; }
_OPERATOR(+, __hadd) _OPERATOR(-, __hsub) _OPERATOR(*, __hmul) _OPERATOR(/, __hdiv)
_T1 __narrow<T> operator-(__narrow<T> a) { return -float(a); }
_T1 T __hfma(T a, T b, T c) { return float(a) * float(b) + float(c); }
_T1 T __hfma2(T a, T b, T c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
_T1 T __hmax(T a, T b) { return fmaxf(a, b); } _T1 T __hmin(T a, T b) { return fminf(a, b); }
_T1 T __hneg(T a) { return -a; } _T1 T __habs(T a) { return fabsf(a); } _T1 T hexp(T a) { return expf(a); }
_T1 bool __hgt(T a, T b) { return a > b; } _T1 bool __hlt(T a, T b) { return a < b; }
_T1 float __low2float(T a) { return a.x; } _T1 float __high2float(T a) { return a.y; }
#define _FORMAT(Format, H, name, two) typedef __narrow<Format> H, __##H; typedef __pair<H> H##2, __##H##2; \
  _CAST(H, __float2##name, float, x) _CAST(H, __float2##name##_rn, float, x) _CAST(float, __##name##2float, H, x) \
  _CAST(float2, __##two##2float2, H##2, {float(x.x), float(x.y)}) _CAST(H##2, __##name##2##two, H, {x, x}) \
  _CAST(H##2, __float22##two##_rn, float2, {H(x.x), H(x.y)}) _CAST(H##2, __float2##two##_rn, float, {H(x), H(x)}) \
  _CAST(ushort, __##name##_as_ushort, H, x.__x) _CAST(H, __ushort_as_##name, ushort, (H&)x) \
  _CAST(H, __int2##name##_rn, int, x) inline H##2 __floats2##two##_rn(float x, float y) { return {H(x), H(y)}; } \
  inline H##2 __halves2##two(H x, H y) { return {x, y}; } inline H##2 make_##two(H x, H y) { return {x, y}; }
_FORMAT(__fp16, half, half, half2) _FORMAT(__bf16, nv_bfloat16, bfloat16, bfloat162)
typedef nv_bfloat16 __hip_bfloat16;

// Memory. Atomics that drivers lack compare and swap until they succeed.
_T1 T __ldg(const T* p) { return *p; } _T1 T __ldcs(const T* p) { return *p; }
_T1 void __stcs(T* p, _SAME(T) x) { *p = x; }
inline void* memcpy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}
template <int bytes> struct __sized { typedef uint word; };
template <> struct __sized<8> { typedef uint64_t word; };
_T1 T __swap(T*, T, T) _STEP("atomic select");
_T2 T __update(T* p, U change) {
  typedef typename __sized<sizeof(T)>::word Word;
  const int part = sizeof(T) == 2 ? size_t(p) / 2 % 2 : 0;
  for (Word seen = 0;;) {
    Word old = seen, next = seen >> 16 * part;
    const T before = (T&)next;
    (T&)next = change(before);
    if (part) next = next << 16 | (old & 0xFFFF);
    if ((seen = __swap((Word*)(p - part), old, next)) == old) return before;
  }
}
#define _ATOMIC(name, fn, ...) _T1 T __atomic_##fn(T*, T) _STEP("atomic " #fn); \
  _T1 struct __changing_##fn { T b; T operator()(T a) const { return __VA_ARGS__; } }; \
  _T1 T name(T* p, _SAME(T) b) { \
    if constexpr ((__is_integral(T) || (__is_same(T, float) && #fn[1] == 'd')) && sizeof(T) == 4 && #fn[0] != '_') return __atomic_##fn(p, b); \
    else return __update(p, __changing_##fn<T>{b}); }
_ATOMIC(atomicAdd, add, a + b) _ATOMIC(atomicMin, min, min(a, b)) _ATOMIC(atomicMax, max, max(a, b))
_ATOMIC(atomicAnd, and, a & b) _ATOMIC(atomicOr, or, a | b) _ATOMIC(atomicXor, xor, a ^ b)
_ATOMIC(atomicExch, _exchange, b) _ATOMIC(atomicInc, _up, a >= b ? 0 : a + 1)
_ATOMIC(atomicDec, _down, a == 0 || a > b ? b : a - 1)
_T1 T atomicSub(T* p, _SAME(T) b) { return atomicAdd(p, -b); }
_T1 T atomicCAS(T* p, _SAME(T) expected, _SAME(T) x) {
  static_assert(__is_integral(T) && sizeof(T) >= 4, "atomicCAS takes integers of 32 or 64 bits");
  return __swap(p, expected, x);
}
void __threadfence(); extern "C" int printf(const char*, ...);

// Barriers and warps. The threads that take part are those that make the call.
void __syncthreads() _STEP("barrier add"); void __warp_barrier() _STEP("warp_barrier add");
inline void __syncwarp(uint = 0) { __warp_barrier(); } inline void __threadfence_block() { __warp_barrier(); }
uint __from_lane(uint, uint) _STEP("shuffle add"); uint __vote(uint) _STEP("ballot add");
inline uint __rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline int __lane_id() { return __rank() % 32; }
_T1 T __shuffle(T x, int lane) {
  union { T value; uint words[(sizeof(T) + 3) / 4]; } both = {x};
  both.words[0] = __from_lane(both.words[0], lane);
  if constexpr (sizeof(T) > 4) both.words[1] = __from_lane(both.words[1], lane);
  static_assert(sizeof(T) <= 8, "a shuffle takes at most 64 bits");
  return both.value;
}
#define _SHUFFLE(name, ...) _T1 T name(T x, int n, int width = 32) { \
    const int lane = __lane_id(), first = lane & -width; return __shuffle(x, __VA_ARGS__); } \
  _T1 T name##_sync(uint, T x, int n, int width = 32) { return name(x, n, width); }
_SHUFFLE(__shfl, first + (n & (width - 1))) _SHUFFLE(__shfl_up, lane - n < first ? lane : lane - n)
_SHUFFLE(__shfl_down, lane + n < first + width ? lane + n : lane)
_SHUFFLE(__shfl_xor, (lane ^ n) < first + width ? lane ^ n : lane)
inline uint __ballot_sync(uint mask, int holds) { return __vote(holds != 0) & mask; }
inline int __any_sync(uint mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(uint mask, int holds) { return __ballot_sync(mask, !holds) == 0; }
_CAST(uint, __ballot, int, __ballot_sync(~0u, x)) _CAST(int, __any, int, __any_sync(~0u, x))
_CAST(int, __all, int, __all_sync(~0u, x)) inline uint __activemask() { return __vote(1); }
inline int __syncthreads_count(int holds) {
  __shared__ int count;
  __syncthreads(), count = 0, __syncthreads();
  if (holds) atomicAdd(&count, 1);
  return __syncthreads(), count;
}
_CAST(int, __syncthreads_or, int, __syncthreads_count(x) != 0) _CAST(int, __syncthreads_and, int, !__syncthreads_count(!x))

namespace cooperative_groups {
struct thread_block {
  static void sync() { __syncthreads(); }
  static uint thread_rank() { return __rank(); }
  static uint size() { return blockDim.x * blockDim.y * blockDim.z; }
};
template <uint n> struct thread_block_tile {
  static_assert(n <= 32, "a tile is at most a warp");
  static void sync() { __syncwarp(); }
  static uint thread_rank() { return __rank() % n; }
  static constexpr uint size() { return n; }
  static uint meta_group_rank() { return __rank() / n; }
  static uint meta_group_size() { return (thread_block::size() + n - 1) / n; }
  _T1 static T shfl(T x, int lane) { return __shfl(x, lane, n); }
  _T1 static T shfl_down(T x, int distance) { return __shfl_down(x, distance, n); }
  _T1 static T shfl_xor(T x, int bits) { return __shfl_xor(x, bits, n); }
};
inline thread_block this_thread_block() { return {}; } _T1 void sync(T group) { group.sync(); }
template <uint n, class T> thread_block_tile<n> tiled_partition(T) { return {}; }
#define _COMBINE(name, ...) _T1 struct name { T operator()(T a, T b) const { return __VA_ARGS__; } };
_COMBINE(plus, a + b) _COMBINE(less, b < a ? b : a) _COMBINE(greater, a < b ? b : a)
template <uint n, class T, class U> T reduce(thread_block_tile<n> tile, T x, U combine) {
  for (int bit = n / 2; bit > 0; bit /= 2) x = combine(x, tile.shfl_xor(x, bit));
  return x;
}
}
