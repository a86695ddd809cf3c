// Compiles volk. It declares a few of the system's functions itself, so it has a file of its own.

#define VOLK_IMPLEMENTATION
#include <volk.h>
