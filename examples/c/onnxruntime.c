/* Runs a model from a vector x to a vector y in ONNX Runtime, with anygpu's provider.
 * usage: onnxruntime LIBRARY MODEL */
#include <onnxruntime_c_api.h>
#include <stdio.h>

static const OrtApi* ort;

static void check(const OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  exit(1);
}

int main(int count, char** words) {
  if (count != 3) return 2;
  ort = OrtGetApiBase()->GetApi(23);
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check(ort->CreateSessionOptions(&options));

  /* This part is all that is particular to anygpu. */
  const OrtEpDevice* const* devices = NULL;
  size_t device_count = 0;
  check(ort->RegisterExecutionProviderLibrary(env, "anygpu", words[1]));
  check(ort->GetEpDevices(env, &devices, &device_count));
  for (size_t i = 0; i < device_count; ++i) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), "AnyGPUExecutionProvider") != 0) continue;
    check(
        ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL, NULL, 0));
  }

  float x[] = {1, -2, 3};
  const int64_t length = 3;
  const char* names[] = {"x", "y"};
  OrtSession* session = NULL;
  OrtMemoryInfo* host = NULL;
  OrtValue* input = NULL;
  OrtValue* output = NULL;
  float* y = NULL;
  check(ort->CreateSession(env, words[2], options, &session));
  check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  check(ort->CreateTensorWithDataAsOrtValue(host, x, sizeof x, &length, 1,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(
      ort->Run(session, NULL, &names[0], (const OrtValue* const*)&input, 1, &names[1], 1, &output));
  check(ort->GetTensorMutableData(output, (void**)&y));
  printf("%g %g %g\n", y[0], y[1], y[2]);

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  ort->ReleaseMemoryInfo(host);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  check(ort->UnregisterExecutionProviderLibrary(env, "anygpu"));
  ort->ReleaseEnv(env);
  return 0;
}
