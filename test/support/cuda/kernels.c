#include "kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

// From libstdc++.
char *__cxa_demangle(const char *symbol, char *buffer, size_t *size, int *status);

#define ARGUMENT(type, position) (*(type *)arguments[position])

// `variant` is what follows the emulation's prefix in the kernel's name: its template arguments, as a rule.
// An emulation returns false for a variant that it does not know.
typedef bool emulation(const char *variant, void **arguments);

struct kernel {
  const void *host_function;
  struct kernel *next;
  _Atomic bool noted;
  char symbol[];
};

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

// From float32 to float16 if it `narrows`, and else back.
static void cast(bool narrows, const void *input, void *output, int64_t count) {
  enum element_type from = narrows ? FLOAT32 : FLOAT16, to = narrows ? FLOAT16 : FLOAT32;
  for (int64_t i = 0; i < count; i++) store_element(to, output, i, load_element(from, input, i));
}

// ONNX Runtime's kernels

// (input, output, functor, count)
static bool onnx_cast(const char *variant, void **arguments) {
  bool narrows = starts_with(variant, "float, __half, onnxruntime::cuda::OP_Cast<");
  if (!narrows && !starts_with(variant, "__half, float, onnxruntime::cuda::OP_Cast<")) return false;
  cast(narrows, ARGUMENT(void *, 0), ARGUMENT(void *, 1), ARGUMENT(int64_t, 3));
  return true;
}

// (bias, output, count, columns, row stride, column stride, scale). Gemm adds its product to this.
static bool onnx_broadcast_bias(const char *variant, void **arguments) {
  if (!starts_with(variant, "float, int,") && !starts_with(variant, "__half, int,")) return false;
  enum element_type type = starts_with(variant, "float") ? FLOAT32 : FLOAT16;
  int columns = ARGUMENT(int, 3);
  float scale = load_element(type, arguments[6], 0);
  for (int64_t i = 0; i < ARGUMENT(int64_t, 2); i++) {
    int64_t offset = i / columns * ARGUMENT(int, 4) + i % columns * ARGUMENT(int, 5);
    store_element(type, ARGUMENT(void *, 1), i, scale * load_element(type, ARGUMENT(void *, 0), offset));
  }
  return true;
}

// TensorFlow's kernels

// Transposes go by the size of an element alone, so they are often made for an integer type of that size.
static size_t element_bytes(const char *variant) {
  if (starts_with(variant, "float,") || starts_with(variant, "unsigned int,")) return 4;
  if (starts_with(variant, "Eigen::half,") || starts_with(variant, "unsigned short,")) return 2;
  return 0;
}

// Axis `i` of the input becomes axis `places[i]` of the output.
static void permute(size_t bytes, const char *input, const int sizes[3], const int places[3], char *output) {
  size_t strides[3];
  for (int axis = 0; axis < 3; axis++) {
    strides[axis] = bytes;
    for (int other = 0; other < 3; other++) {
      if (places[other] > places[axis]) strides[axis] *= sizes[other];
    }
  }
  for (int i = 0; i < sizes[0]; i++) {
    for (int j = 0; j < sizes[1]; j++) {
      for (int k = 0; k < sizes[2]; k++, input += bytes) {
        memcpy(output + i * strides[0] + j * strides[1] + k * strides[2], input, bytes);
      }
    }
  }
}

// <type, place, place, place>(count, input, sizes, output). It lays out filters, and small images, for cuDNN.
static bool tensorflow_shuffle(const char *variant, void **arguments) {
  size_t bytes = element_bytes(variant);
  int places[3];
  if (!bytes || sscanf(variant, "%*[^,], %d, %d, %d", &places[0], &places[1], &places[2]) != 3) return false;
  permute(bytes, ARGUMENT(char *, 1), arguments[2], places, ARGUMENT(char *, 3));
  return true;
}

// (input, sizes, output). It turns NHWC into NCHW, and back.
static bool tensorflow_swap(const char *variant, void **arguments) {
  size_t bytes = element_bytes(variant);
  if (bytes) permute(bytes, ARGUMENT(char *, 0), arguments[1], (int[]){0, 2, 1}, ARGUMENT(char *, 2));
  return bytes;
}

// (count, input, output), where MLIR spells out each array as five arguments.
static bool tensorflow_cast(const char *variant, void **arguments) {
  enum { INPUT_DATA = 2, OUTPUT_DATA = 7 };
  bool narrows = starts_with(variant, "DT_FLOAT_DT_HALF_");
  if (!narrows && !starts_with(variant, "DT_HALF_DT_FLOAT_")) return false;
  cast(narrows, ARGUMENT(void *, INPUT_DATA), ARGUMENT(void *, OUTPUT_DATA), ARGUMENT(int64_t, 0));
  return true;
}

static const struct {
  const char *prefix;
  emulation *run;
} EMULATIONS[] = {
    {"void onnxruntime::cuda::_UnaryElementWise<", onnx_cast},
    {"void onnxruntime::cuda::BroadcastBiasKernel<", onnx_broadcast_bias},
    {"void tensorflow::functor::ShuffleInTensor3Simple<", tensorflow_shuffle},
    {"void tensorflow::functor::ShuffleInTensor3SimpleVector<", tensorflow_shuffle},
    {"void tensorflow::functor::SwapDimension1And2InTensor3UsingTiles<", tensorflow_swap},
    {"Cast_GPU_", tensorflow_cast},
};

static bool emulate(const char *name, void **arguments) {
  for (size_t i = 0; i < COUNT(EMULATIONS); i++) {
    const char *prefix = EMULATIONS[i].prefix;
    if (starts_with(name, prefix)) return EMULATIONS[i].run(name + strlen(prefix), arguments);
  }
  return false;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *registered;

struct kernel *kernel_new(const char *symbol) {
  struct kernel *kernel = calloc(1, sizeof *kernel + strlen(symbol) + 1);
  strcpy(kernel->symbol, symbol);
  return kernel;
}

void kernel_register(const void *host_function, const char *symbol) {
  struct kernel *kernel = kernel_new(symbol);
  kernel->host_function = host_function;
  pthread_mutex_lock(&lock);
  kernel->next = registered;
  registered = kernel;
  pthread_mutex_unlock(&lock);
}

struct kernel *kernel_find(const void *host_function) {
  pthread_mutex_lock(&lock);
  struct kernel *kernel = registered;
  while (kernel && kernel->host_function != host_function) kernel = kernel->next;
  pthread_mutex_unlock(&lock);
  return kernel;
}

cuda_status kernel_launch(struct kernel *kernel, void **arguments) {
  cuda_status status = kernel ? card_status() : NOT_FOUND;
  if (status != SUCCESS) return status;
  char *demangled = __cxa_demangle(kernel->symbol, NULL, NULL, NULL);
  const char *name = demangled ?: kernel->symbol;
  if (!emulate(name, arguments) && !kernel->noted) {
    kernel->noted = true;
    card_note_skipped(name);
  }
  free(demangled);
  return SUCCESS;
}
