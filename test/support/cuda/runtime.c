// libcudart, built once for each CUDA_MAJOR. ONNX Runtime does everything through it, and TensorFlow
// launches its kernels through it. Work is done at once, whatever its stream.
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "kernels.h"
#include "skip.h"

struct dim3 {
  unsigned x, y, z;
};

// cudaDeviceProp, as far as the last field that a runtime reads. CUDA 13 dropped some fields.
#if CUDA_MAJOR == 12
#define IN_CUDA_12(field) field;
#else
#define IN_CUDA_12(field)
#endif
struct device_properties {
  char name[256], uuid[16], luid[8];
  unsigned luid_mask;
  size_t total_bytes, shared_bytes_per_block;
  int registers_per_block, warp_size;
  size_t pitch;
  int max_threads_per_block, max_block[3], max_grid[3];
  IN_CUDA_12(int clock_khz)
  size_t constant_bytes;
  int major, minor;
  size_t texture_alignments[2];
  IN_CUDA_12(int overlaps)
  int multiprocessors;
  IN_CUDA_12(int has_timeout)
  int integrated, maps_host_memory;
  IN_CUDA_12(int compute_mode; int linear_texture_limit)
  int texture_and_surface_limits[39];
  size_t surface_alignment;
  int concurrent_kernels, ecc, pci_address[3], tcc, copy_engines, unified_addressing;
  IN_CUDA_12(int memory_clock_khz)
  int memory_bus_bits, l2_bytes, persisting_l2_bytes, threads_per_multiprocessor;
  int stream_priorities, global_l1, local_l1;
  size_t shared_bytes_per_multiprocessor;
  int registers_per_multiprocessor, features[CUDA_MAJOR == 12 ? 11 : 9];
  size_t shared_bytes_per_block_opt_in;
  char rest[328];
};
_Static_assert(sizeof(struct device_properties) == (CUDA_MAJOR == 12 ? 1032 : 1008), "cudaDeviceProp");

struct function_attributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads_per_block, registers, ptx_version, binary_version;
};

static _Thread_local cuda_status last_error;

// As in the real runtime, a failure stays with its thread until cudaGetLastError collects it.
static cuda_status remember(cuda_status status) {
  if (status != SUCCESS) last_error = status;
  return status;
}

static cuda_status presence(void) {
  return remember(card_cuda_version() < CUDA_MAJOR * 1000 ? INSUFFICIENT_DRIVER : card_presence());
}

// The runtime makes the context at the first call that needs one.
static cuda_status in_context(void) {
  return presence() ?: remember(card_open_context() ?: card_status());
}

int skipped_status(void) {
  return presence() ?: remember(card_status());
}

// Errors

int cudaPeekAtLastError(void) {
  return skipped_status() ?: (int)last_error;
}

int cudaGetLastError(void) {
  int status = cudaPeekAtLastError();
  last_error = SUCCESS;
  return status;
}

const char *cudaGetErrorName(cuda_status status) {
  return error_words(status)->runtime_name;
}

const char *cudaGetErrorString(cuda_status status) {
  return error_words(status)->text;
}

// The device

int cudaDriverGetVersion(int *version) {
  *version = card_cuda_version();
  return SUCCESS;
}

int cudaRuntimeGetVersion(int *version) {
  *version = CUDA_MAJOR == 12 ? 12090 : 13000;
  return SUCCESS;
}

int cudaGetDeviceCount(int *count) {
  *count = presence() == SUCCESS;
  return presence();
}

int cudaGetDevice(int *device) {
  *device = 0;
  return presence();
}

int cudaSetDevice(void) {
  return presence() ?: remember(card_open_context());
}

int cudaDeviceGetAttribute(int *value, unsigned attribute) {
  *value = device_attribute(attribute);
  return presence();
}

int cudaGetDeviceProperties(struct device_properties *properties) {
  *properties = (struct device_properties){
      .name = CARD_NAME,
      .total_bytes = card_total_bytes(),
      .shared_bytes_per_block = DEVICE[SHARED_BYTES_PER_BLOCK],
      .registers_per_block = DEVICE[REGISTERS_PER_BLOCK],
      .warp_size = DEVICE[WARP_SIZE],
      .max_threads_per_block = DEVICE[MAX_THREADS_PER_BLOCK],
      .max_block = {DEVICE[MAX_BLOCK_X], DEVICE[MAX_BLOCK_Y], DEVICE[MAX_BLOCK_Z]},
      .max_grid = {DEVICE[MAX_GRID_X], DEVICE[MAX_GRID_Y], DEVICE[MAX_GRID_Z]},
#if CUDA_MAJOR == 12
      .clock_khz = DEVICE[CLOCK_KHZ],
      .memory_clock_khz = DEVICE[MEMORY_CLOCK_KHZ],
#endif
      .constant_bytes = DEVICE[CONSTANT_BYTES],
      .major = CARD_MAJOR,
      .minor = CARD_MINOR,
      .multiprocessors = DEVICE[MULTIPROCESSORS],
      .unified_addressing = DEVICE[UNIFIED_ADDRESSING],
      .memory_bus_bits = DEVICE[MEMORY_BUS_BITS],
      .l2_bytes = DEVICE[L2_BYTES],
      .threads_per_multiprocessor = DEVICE[THREADS_PER_MULTIPROCESSOR],
      .shared_bytes_per_multiprocessor = DEVICE[SHARED_BYTES_PER_MULTIPROCESSOR],
      .registers_per_multiprocessor = DEVICE[REGISTERS_PER_MULTIPROCESSOR],
      .shared_bytes_per_block_opt_in = DEVICE[SHARED_BYTES_PER_BLOCK_OPT_IN],
  };
  return presence();
}
SAME_AS(cudaGetDeviceProperties, cudaGetDeviceProperties_v2);

// Memory

int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  cuda_status status = in_context();
  *free_bytes = card_free_bytes();
  *total_bytes = card_total_bytes();
  return status;
}

int cudaMalloc(void **memory, size_t bytes) {
  return presence() ?: remember(card_allocate(memory, bytes));
}

int cudaFree(void *memory) {
  return presence() ?: remember(card_free(memory));
}

int cudaMallocHost(void **memory, size_t bytes) {
  return in_context() ?: posix_memalign(memory, 4096, bytes) == 0 ? SUCCESS : remember(OUT_OF_MEMORY);
}
SAME_AS(cudaMallocHost, cudaHostAlloc);

int cudaFreeHost(void *memory) {
  free(memory);
  return in_context();
}

int cudaMemcpy2D(char *target, size_t target_pitch, const char *source, size_t source_pitch, size_t width,
                 size_t height) {
  cuda_status status = in_context();
  for (size_t row = 0; status == SUCCESS && row < height; row++) {
    memmove(target + row * target_pitch, source + row * source_pitch, width);
  }
  return status;
}
SAME_AS(cudaMemcpy2D, cudaMemcpy2DAsync);

int cudaMemcpy(void *target, const void *source, size_t bytes) {
  return cudaMemcpy2D(target, bytes, source, bytes, bytes, 1);
}
SAME_AS(cudaMemcpy, cudaMemcpyAsync);

int cudaMemset(void *target, int value, size_t bytes) {
  cuda_status status = in_context();
  if (status == SUCCESS) memset(target, value, bytes);
  return status;
}
SAME_AS(cudaMemset, cudaMemsetAsync);

// Streams and events

int cudaStreamCreate(void **stream) {
  *stream = card_new_handle();
  card_count("streams");
  return in_context();
}
SAME_AS(cudaStreamCreate, cudaStreamCreateWithFlags, cudaStreamCreateWithPriority);

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = *greatest = 0;
  return in_context();
}

int cudaStreamIsCapturing(void *stream UNUSED, int *capturing) {
  *capturing = false;
  return in_context();
}

int cudaLaunchHostFunc(void *stream UNUSED, void (*function)(void *), void *argument) {
  cuda_status status = in_context();
  if (status == SUCCESS) function(argument);
  return status;
}

int cudaEventCreate(void **event) {
  *event = card_new_handle();
  return in_context();
}
SAME_AS(cudaEventCreate, cudaEventCreateWithFlags);

int cudaEventElapsedTime(float *ms) {
  *ms = ELAPSED_MS;
  return in_context();
}

// Kernels. As a library loads, code from nvcc registers each under the address of a host function.

void **__cudaRegisterFatBinary(void) {
  static void *module;
  return &module;
}

void __cudaRegisterFunction(void **module UNUSED, const void *host_function, const char *name) {
  kernel_register(host_function, name);
}

int __cudaGetKernel(struct kernel **kernel, const void *host_function) {
  *kernel = kernel_find(host_function);
  return SUCCESS;
}
SAME_AS(__cudaGetKernel, cudaGetFuncBySymbol);

int __cudaLaunchKernel(struct kernel *kernel, struct dim3 grid UNUSED, struct dim3 block UNUSED,
                       void **arguments) {
  return in_context() ?: remember(kernel_launch(kernel, arguments));
}

int cudaLaunchKernel(const void *host_function, struct dim3 grid, struct dim3 block, void **arguments) {
  return __cudaLaunchKernel(kernel_find(host_function), grid, block, arguments);
}

int cudaFuncGetAttributes(struct function_attributes *attributes) {
  int version = CARD_MAJOR * 10 + CARD_MINOR;
  *attributes = (struct function_attributes){
      .max_threads_per_block = DEVICE[MAX_THREADS_PER_BLOCK],
      .registers = 32,
      .ptx_version = version,
      .binary_version = version,
  };
  return in_context();
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
  *blocks = 1;
  return in_context();
}
