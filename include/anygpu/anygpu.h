/* Runs trained models on an OpenCL device. docs/c-api.md is the manual.
 *
 * A function that can fail returns an error, or NULL if it did not; it then leaves its results
 * untouched. Text is UTF-8. Any thread may call any function. */
#ifndef ANYGPU_ANYGPU_H
#define ANYGPU_ANYGPU_H

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define ANYGPU_API __attribute__((visibility("default")))
#elif defined(ANYGPU_BUILDING_LIBRARY)
#define ANYGPU_API __declspec(dllexport)
#else
#define ANYGPU_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct anygpu_error anygpu_error;
typedef struct anygpu_device anygpu_device;
typedef struct anygpu_tensor anygpu_tensor;
typedef struct anygpu_model anygpu_model;

enum {
  ANYGPU_INVALID_INPUT = 1,
  ANYGPU_UNSUPPORTED = 2,
  ANYGPU_OUT_OF_MEMORY = 3,
  ANYGPU_DRIVER_FAILED = 4,
  ANYGPU_INTERRUPTED = 5,
  ANYGPU_INTERNAL = 6
};

/* Element types have ONNX's numbers. Its narrower types work too, with a byte for each element. */
enum {
  ANYGPU_FLOAT32 = 1,
  ANYGPU_UINT8 = 2,
  ANYGPU_INT8 = 3,
  ANYGPU_UINT16 = 4,
  ANYGPU_INT16 = 5,
  ANYGPU_INT32 = 6,
  ANYGPU_INT64 = 7,
  ANYGPU_BOOL = 9,
  ANYGPU_FLOAT16 = 10,
  ANYGPU_FLOAT64 = 11,
  ANYGPU_UINT32 = 12,
  ANYGPU_UINT64 = 13,
  ANYGPU_COMPLEX64 = 14,
  ANYGPU_BFLOAT16 = 16
};

/* An input or output of a model, which owns it. Later releases may add fields at the end. */
typedef struct anygpu_port {
  const char* name;
  int32_t type;
  int32_t rank;                  /* -1 if it is open. */
  const int64_t* sizes;          /* -1 for one that is open. */
  const char* const* size_names; /* "" for one that has none. */
} anygpu_port;

ANYGPU_API int32_t anygpu_error_code(const anygpu_error* error);
ANYGPU_API const char* anygpu_error_message(const anygpu_error* error);
ANYGPU_API void anygpu_error_free(anygpu_error* error);

/* The devices that ANYGPU_DEVICE or `anygpu setup` chose, or else the GPUs; 0 is the best. A device
 * stays open until the process ends. */
ANYGPU_API anygpu_error* anygpu_device_count(size_t* count);
ANYGPU_API anygpu_error* anygpu_device_open(size_t number, anygpu_device** device);
ANYGPU_API const char* anygpu_device_name(const anygpu_device* device);

/* A tensor lies on a device, is dense and row-major, and never changes. The data is copied. */
ANYGPU_API anygpu_error* anygpu_tensor_create(anygpu_device* device, int32_t type,
                                              const int64_t* sizes, size_t rank, const void* data,
                                              size_t bytes, anygpu_tensor** tensor);
ANYGPU_API int32_t anygpu_tensor_type(const anygpu_tensor* tensor);
ANYGPU_API size_t anygpu_tensor_rank(const anygpu_tensor* tensor);
ANYGPU_API const int64_t* anygpu_tensor_sizes(const anygpu_tensor* tensor);
ANYGPU_API size_t anygpu_tensor_bytes(const anygpu_tensor* tensor);
/* Waits for the work that makes the tensor. `bytes` must be the tensor's. */
ANYGPU_API anygpu_error* anygpu_tensor_read(const anygpu_tensor* tensor, void* data, size_t bytes);
ANYGPU_API void anygpu_tensor_free(anygpu_tensor* tensor);

/* ONNX, StableHLO bytecode, or a Darknet .cfg. `weights_path` is for Darknet alone, and may be NULL
 * if the two files differ only in their ending. */
ANYGPU_API anygpu_error* anygpu_model_load(anygpu_device* device, const char* path,
                                           const char* weights_path, anygpu_model** model);
/* ONNX without external data, or StableHLO. */
ANYGPU_API anygpu_error* anygpu_model_load_bytes(anygpu_device* device, const void* data,
                                                 size_t bytes, anygpu_model** model);
ANYGPU_API size_t anygpu_model_input_count(const anygpu_model* model);
ANYGPU_API size_t anygpu_model_output_count(const anygpu_model* model);
/* NULL if there is no such one. */
ANYGPU_API const anygpu_port* anygpu_model_input(const anygpu_model* model, size_t number);
ANYGPU_API const anygpu_port* anygpu_model_output(const anygpu_model* model, size_t number);
/* What the model's file says of it, as pairs of texts. Both are NULL after the last pair. */
ANYGPU_API const char* anygpu_model_fact_name(const anygpu_model* model, size_t number);
ANYGPU_API const char* anygpu_model_fact(const anygpu_model* model, size_t number);
/* Queues the work, and compiles first if the inputs' shapes are new. Free each output. */
ANYGPU_API anygpu_error* anygpu_model_run(anygpu_model* model, const anygpu_tensor* const* inputs,
                                          size_t input_count, anygpu_tensor** outputs,
                                          size_t output_count);
ANYGPU_API void anygpu_model_free(anygpu_model* model);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
