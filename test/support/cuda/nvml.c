// libnvidia-ml.so.1: the card's memory and link. Every other query is answered as for a card that lacks the
// feature.
#include <stdio.h>

#include "skip.h"

enum { NVML_NOT_SUPPORTED = 3, NVML_GPU_IS_LOST = 15 };

struct memory {
  unsigned long long total, free, used;
};

static int status(void) {
  return card_has_fault("lost") ? NVML_GPU_IS_LOST : SUCCESS;
}

int skipped_status(void) {
  return status() ?: NVML_NOT_SUPPORTED;
}

const char *nvmlErrorString(int error) {
  return error == NVML_GPU_IS_LOST ? "GPU is lost" : error == SUCCESS ? "Success" : "Not Supported";
}

int nvmlInit_v2(void) {
  return SUCCESS;
}
SAME_AS(nvmlInit_v2, nvmlInit, nvmlInitWithFlags, nvmlShutdown);

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "%s", card_driver_version());
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 1;
  return SUCCESS;
}

// There is one card, whatever index or address is asked for.
int nvmlDeviceGetHandleByIndex_v2(size_t key UNUSED, void **device) {
  *device = card_new_handle();
  return status();
}
SAME_AS(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByPciBusId_v2);

// TensorFlow logs an error unless it can work out the link's bandwidth.
int nvmlDeviceGetCurrPcieLinkGeneration(void *device UNUSED, unsigned *generation) {
  *generation = 3;
  return status();
}

int nvmlDeviceGetCurrPcieLinkWidth(void *device UNUSED, unsigned *lanes) {
  *lanes = 16;
  return status();
}

int nvmlDeviceGetMemoryInfo(void *device UNUSED, struct memory *memory) {
  *memory = (struct memory){card_total_bytes(), card_free_bytes(), card_used_bytes()};
  return status();
}
