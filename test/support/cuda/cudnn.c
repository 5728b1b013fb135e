// libcudnn. A graph has one engine, which needs no workspace and runs the graph's operations in turn:
// forward convolutions, and the sums, products and ReLU that are fused with them.
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "descriptor.h"
#include "skip.h"

enum { DNN_NOT_INITIALIZED = 1001, DNN_INTERNAL_ERROR = 4000, DNN_EXECUTION_FAILED = 5000 };

// From cudnnBackendDescriptorType_t.
enum kind {
  ENGINE = 2,
  CONFIG = 3,
  HEURISTIC = 4,
  PLAN = 5,
  FORWARD_OPERATION = 10,
  POINTWISE_OPERATION = 13,
  GRAPH = 15,
};

// From cudnnBackendAttributeName_t.
enum attribute_name {
  POINTWISE_MODE = 0,
  CONVOLUTION_MODE = 101,
  CONVOLUTION_DILATIONS = 102,
  CONVOLUTION_STRIDES = 103,
  CONVOLUTION_PADDING_BEFORE = 105,
  HEURISTIC_GRAPH = 201,
  HEURISTIC_RESULTS = 202,
  CONFIG_ENGINE = 300,
  CONFIG_WORKSPACE_BYTES = 303,
  CONFIG_SHARED_BYTES = 304,
  PLAN_CONFIG = 401,
  PLAN_WORKSPACE_BYTES = 402,
  FORWARD_ALPHA = 700,
  FORWARD_BETA = 701,
  FORWARD_CONVOLUTION = 702,
  FORWARD_W = 703,
  FORWARD_X = 704,
  FORWARD_Y = 705,
  POINTWISE_FUNCTION = 750,
  POINTWISE_X = 751,
  POINTWISE_B = 752,
  POINTWISE_Y = 753,
  POINTWISE_X_SCALE = 754,
  POINTWISE_B_SCALE = 755,
  GRAPH_OPERATIONS = 801,
  GRAPH_ENGINE_COUNT = 802,
  TENSOR_TYPE = 901,
  TENSOR_SIZES = 902,
  TENSOR_STRIDES = 903,
  TENSOR_ID = 906,
  PACK_IDS = 1000,
  PACK_POINTERS = 1001,
  ENGINE_GRAPH = 1300,
  ENGINE_INDEX = 1301,
};

enum convolution_mode { TRUE_CONVOLUTION, CROSS_CORRELATION };
enum pointwise_mode { ADD = 0, MULTIPLY = 1, IDENTITY = 21, RELU = 100 };

int skipped_status(void) {
  return SUCCESS;
}

size_t cudnnGetVersion(void) {
  return 92900;
}

// The major version, the minor and the patch level.
int cudnnGetProperty(int property, int *value) {
  *value = (int[]){9, 29, 0}[property];
  return SUCCESS;
}

const char *cudnnGetErrorString(int status) {
  return status == SUCCESS               ? "CUDNN_STATUS_SUCCESS"
         : status == DNN_NOT_INITIALIZED ? "CUDNN_STATUS_NOT_INITIALIZED"
         : status == DNN_INTERNAL_ERROR  ? "CUDNN_STATUS_INTERNAL_ERROR"
                                         : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char *text) {
  *text = '\0';
}

int cudnnCreate(void **handle) {
  if (card_has_fault("no-cudnn")) return DNN_NOT_INITIALIZED;
  if (card_open_context() ?: card_status()) return DNN_INTERNAL_ERROR;
  *handle = card_new_handle();
  card_count("dnnHandles");
  return SUCCESS;
}

int cudnnGetStream(void *handle UNUSED, void **stream) {
  *stream = NULL;
  return SUCCESS;
}

// Building a plan

int cudnnBackendCreateDescriptor(enum kind kind, struct descriptor **descriptor) {
  *descriptor = descriptor_new(kind);
  return SUCCESS;
}

int cudnnBackendDestroyDescriptor(struct descriptor *descriptor) {
  descriptor_free(descriptor);
  return SUCCESS;
}

int cudnnBackendSetAttribute(struct descriptor *descriptor, int name, int type, int64_t count,
                             const void *values) {
  descriptor_set(descriptor, name, type, count, values);
  return SUCCESS;
}

int cudnnBackendGetAttribute(const struct descriptor *descriptor, int name, int type UNUSED, int64_t room,
                             int64_t *count, void *values) {
  int64_t found = descriptor_get(descriptor, name, values ? room : 0, values);
  if (count) *count = found;
  return SUCCESS;
}

static void set_integer(struct descriptor *descriptor, int name, int64_t value) {
  descriptor_set(descriptor, name, TYPE_INT64, 1, &value);
}

static void set_part(struct descriptor *descriptor, int name, const struct descriptor *part) {
  descriptor_set(descriptor, name, TYPE_DESCRIPTOR, 1, &part);
}

static void suggest_engine(struct descriptor *heuristic) {
  struct descriptor *engine = descriptor_new(ENGINE), *config = descriptor_new(CONFIG);
  set_part(engine, ENGINE_GRAPH, descriptor_part(heuristic, HEURISTIC_GRAPH));
  set_integer(engine, ENGINE_INDEX, 0);
  set_part(config, CONFIG_ENGINE, engine);
  set_integer(config, CONFIG_WORKSPACE_BYTES, 0);
  descriptor_set(config, CONFIG_SHARED_BYTES, TYPE_INT32, 1, &(int32_t){0});
  set_part(heuristic, HEURISTIC_RESULTS, config);
  descriptor_free(engine);
  descriptor_free(config);
}

int cudnnBackendFinalize(struct descriptor *descriptor) {
  switch (descriptor->kind) {
    case GRAPH:
      set_integer(descriptor, GRAPH_ENGINE_COUNT, 1);
      break;
    case HEURISTIC:
      suggest_engine(descriptor);
      break;
    case PLAN:
      if (card_has_fault("cudnn") || card_status() != SUCCESS) return DNN_INTERNAL_ERROR;
      set_integer(descriptor, PLAN_WORKSPACE_BYTES, 0);
      card_count("convolutionPlans");
      break;
  }
  return SUCCESS;
}

// Running a plan

// The tensors of one run. The caller's pack has all but the virtual ones, which pass between operations.
struct run {
  const struct descriptor *pack;
  struct {
    int64_t id;
    void *data;
  } virtuals[16];
  size_t virtual_count;
};

static void *data_of(struct run *run, int64_t id, const struct tensor *tensor) {
  const struct attribute *ids = descriptor_find(run->pack, PACK_IDS);
  void **pointers = descriptor_find(run->pack, PACK_POINTERS)->values;
  for (int64_t i = 0; i < ids->count; i++) {
    if (((int64_t *)ids->values)[i] == id) return pointers[i];
  }
  for (size_t i = 0; i < run->virtual_count; i++) {
    if (run->virtuals[i].id == id) return run->virtuals[i].data;
  }
  if (run->virtual_count == COUNT(run->virtuals)) abort();
  run->virtuals[run->virtual_count].id = id;
  return run->virtuals[run->virtual_count++].data = calloc(element_count(tensor), sizeof(float));
}

static struct tensor operand(struct run *run, const struct descriptor *operation, int name) {
  const struct descriptor *descriptor = descriptor_part(operation, name);
  struct tensor tensor = {.type = descriptor_number(descriptor, TENSOR_TYPE, FLOAT32)};
  tensor.rank = descriptor_get(descriptor, TENSOR_SIZES, MAX_RANK, tensor.sizes);
  descriptor_get(descriptor, TENSOR_STRIDES, MAX_RANK, tensor.strides);
  int64_t id = 0;
  descriptor_get(descriptor, TENSOR_ID, 1, &id);
  tensor.data = data_of(run, id, &tensor);
  return tensor;
}

static bool run_convolution(struct run *run, const struct descriptor *operation) {
  const struct descriptor *settings = descriptor_part(operation, FORWARD_CONVOLUTION);
  struct convolution convolution = {
      .mirrored = descriptor_number(settings, CONVOLUTION_MODE, CROSS_CORRELATION) == TRUE_CONVOLUTION,
  };
  descriptor_get(settings, CONVOLUTION_PADDING_BEFORE, MAX_SPATIAL, convolution.padding);
  descriptor_get(settings, CONVOLUTION_STRIDES, MAX_SPATIAL, convolution.strides);
  descriptor_get(settings, CONVOLUTION_DILATIONS, MAX_SPATIAL, convolution.dilations);
  struct tensor x = operand(run, operation, FORWARD_X);
  struct tensor w = operand(run, operation, FORWARD_W);
  struct tensor y = operand(run, operation, FORWARD_Y);
  if (!is_computed(x.type)) return false;
  convolve(&convolution, descriptor_number(operation, FORWARD_ALPHA, 1), &x, &w,
           descriptor_number(operation, FORWARD_BETA, 0), &y);
  card_count("convolutionRuns");
  return true;
}

static float add(float a, float b) {
  return a + b;
}

static float multiply(float a, float b) {
  return a * b;
}

static bool run_pointwise(struct run *run, const struct descriptor *operation) {
  int mode = descriptor_number(descriptor_part(operation, POINTWISE_FUNCTION), POINTWISE_MODE, ADD);
  struct tensor x = operand(run, operation, POINTWISE_X);
  struct tensor y = operand(run, operation, POINTWISE_Y);
  float x_scale = descriptor_number(operation, POINTWISE_X_SCALE, 1);
  if (!is_computed(x.type)) return false;
  if (mode == ADD || mode == MULTIPLY) {
    struct tensor b = operand(run, operation, POINTWISE_B);
    combine(mode == ADD ? add : multiply, x_scale, &x, descriptor_number(operation, POINTWISE_B_SCALE, 1), &b,
            &y);
  } else if (mode == IDENTITY || mode == RELU) {
    combine(mode == RELU ? fmaxf : add, x_scale, &x, 0, NULL, &y);
  } else {
    return false;
  }
  return true;
}

int cudnnBackendExecute(void *handle UNUSED, const struct descriptor *plan, const struct descriptor *pack) {
  if (card_status() != SUCCESS) return DNN_EXECUTION_FAILED;
  const struct descriptor *engine = descriptor_part(descriptor_part(plan, PLAN_CONFIG), CONFIG_ENGINE);
  const struct attribute *operations =
      descriptor_find(descriptor_part(engine, ENGINE_GRAPH), GRAPH_OPERATIONS);
  struct run run = {.pack = pack};
  bool computed = true;
  for (int64_t i = 0; computed && i < operations->count; i++) {
    const struct descriptor *operation = ((struct descriptor **)operations->values)[i];
    computed = operation->kind == FORWARD_OPERATION     ? run_convolution(&run, operation)
               : operation->kind == POINTWISE_OPERATION ? run_pointwise(&run, operation)
                                                        : false;
  }
  if (!computed) card_note_skipped("cudnnBackendExecute");
  for (size_t i = 0; i < run.virtual_count; i++) free(run.virtuals[i].data);
  return SUCCESS;
}

// The older API, with which ONNX Runtime adds a convolution's bias, and reduces

// Reductions do nothing, but their callers allocate as much as they are told to.
int cudnnGetReductionWorkspaceSize(void *handle UNUSED, void *reduction UNUSED, void *x UNUSED,
                                   void *y UNUSED, size_t *bytes) {
  *bytes = 0;
  return SUCCESS;
}
SAME_AS(cudnnGetReductionWorkspaceSize, cudnnGetReductionIndicesSize);

int cudnnCreateTensorDescriptor(struct tensor **tensor) {
  *tensor = calloc(1, sizeof **tensor);
  return SUCCESS;
}

int cudnnDestroyTensorDescriptor(struct tensor *tensor) {
  free(tensor);
  return SUCCESS;
}

int cudnnSetTensorNdDescriptor(struct tensor *tensor, int type, int rank, const int *sizes,
                               const int *strides) {
  *tensor = (struct tensor){.type = type, .rank = rank};
  for (int axis = 0; axis < rank; axis++) {
    tensor->sizes[axis] = sizes[axis];
    tensor->strides[axis] = strides[axis];
  }
  return SUCCESS;
}

int cudnnAddTensor(void *handle UNUSED, const float *alpha, const struct tensor *bias_layout, void *bias_data,
                   const float *beta, const struct tensor *y_layout, void *y_data) {
  if (card_status() != SUCCESS) return DNN_EXECUTION_FAILED;
  struct tensor bias = *bias_layout, y = *y_layout;
  bias.data = bias_data;
  y.data = y_data;
  if (is_computed(y.type)) combine(add, *alpha, &bias, *beta, &y, &y);
  else card_note_skipped("cudnnAddTensor");
  return SUCCESS;
}
