// Lies in site-packages/tensorflow-plugins, where TensorFlow finds it while it is imported. It only
// imports the module that decides whether to register the device.

#include <Python.h>

// NOLINTNEXTLINE(readability-identifier-naming): TensorFlow's name.
extern "C" __attribute__((visibility("default"))) void TF_InitKernel() {
  const PyGILState_STATE lock = PyGILState_Ensure();
  PyObject* module = PyImport_ImportModule("anygpu._tensorflow");
  PyObject* result = module != nullptr ? PyObject_CallMethod(module, "load", nullptr) : nullptr;
  if (result == nullptr) PyErr_WriteUnraisable(nullptr);
  Py_XDECREF(result);
  Py_XDECREF(module);
  PyGILState_Release(lock);
}
