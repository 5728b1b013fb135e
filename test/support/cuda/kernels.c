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

static void convert(enum element_type from, const void *input, enum element_type to, void *output,
                    int64_t count) {
  for (int64_t i = 0; i < count; i++) store_element(to, output, i, load_element(from, input, i));
}

// ONNX Runtime's kernels

// (input, output, functor, count)
static bool onnx_cast(const char *variant, void **arguments) {
  bool narrows = starts_with(variant, "float, __half, onnxruntime::cuda::OP_Cast<");
  if (!narrows && !starts_with(variant, "__half, float, onnxruntime::cuda::OP_Cast<")) return false;
  convert(narrows ? FLOAT32 : FLOAT16, ARGUMENT(void *, 0), narrows ? FLOAT16 : FLOAT32, ARGUMENT(void *, 1),
          ARGUMENT(int64_t, 3));
  return true;
}

static size_t element_bytes(const char *variant) {
  static const struct {
    const char *type;
    size_t bytes;
  } TYPES[] = {{"float,", 4}, {"unsigned int,", 4}, {"__half,", 2}, {"Eigen::half,", 2}, {"unsigned short,", 2}};
  for (size_t i = 0; i < COUNT(TYPES); i++) {
    if (starts_with(variant, TYPES[i].type)) return TYPES[i].bytes;
  }
  return 0;
}

// (output, value, count). Gemm adds its bias as a product with a vector of ones, which this fills.
static bool onnx_fill(const char *variant, void **arguments) {
  size_t bytes = element_bytes(variant);
  for (int i = 0; bytes && i < ARGUMENT(int, 2); i++) memcpy(ARGUMENT(char *, 0) + i * bytes, arguments[1], bytes);
  return bytes;
}

// TensorFlow's kernels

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

static const struct {
  const char *prefix;
  emulation *run;
} EMULATIONS[] = {
    {"void onnxruntime::cuda::_UnaryElementWise<", onnx_cast},
    {"void onnxruntime::cuda::_Fill<", onnx_fill},
    {"void tensorflow::functor::ShuffleInTensor3Simple<", tensorflow_shuffle},
    {"void tensorflow::functor::ShuffleInTensor3SimpleVector<", tensorflow_shuffle},
    {"void tensorflow::functor::SwapDimension1And2InTensor3UsingTiles<", tensorflow_swap},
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
