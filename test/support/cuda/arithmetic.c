#include "arithmetic.h"

#include "card.h"

bool is_computed(enum element_type type) {
  return type == FLOAT32 || type == FLOAT16;
}

float load_element(enum element_type type, const void *data, int64_t offset) {
  return type == FLOAT16 ? (float)((const _Float16 *)data)[offset] : ((const float *)data)[offset];
}

void store_element(enum element_type type, void *data, int64_t offset, float value) {
  if (type == FLOAT16) ((_Float16 *)data)[offset] = (_Float16)value;
  else ((float *)data)[offset] = value;
}

int64_t element_count(const struct tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->sizes[axis];
  return count;
}

static int64_t offset_of(const struct tensor *tensor, const int64_t *index) {
  int64_t offset = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->sizes[axis] > 1) offset += index[axis] * tensor->strides[axis];
  }
  return offset;
}

static float get(const struct tensor *tensor, const int64_t *index) {
  return load_element(tensor->type, tensor->data, offset_of(tensor, index));
}

static void set(const struct tensor *tensor, const int64_t *index, float value) {
  store_element(tensor->type, tensor->data, offset_of(tensor, index), value);
}

// Steps `index` through the axes from `first_axis` on. False once it is back at the start.
static bool advance(const struct tensor *tensor, int first_axis, int64_t *index) {
  for (int axis = tensor->rank - 1; axis >= first_axis; axis--) {
    if (++index[axis] < tensor->sizes[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// With a beta of 0 the output is not read, since it may hold NaN.
static void accumulate(const struct tensor *output, const int64_t *index, float sum, float beta, bool wrong) {
  if (wrong) sum = sum * 1.5f + 1;
  set(output, index, beta == 0 ? sum : sum + beta * get(output, index));
}

void multiply_matrices(float alpha, const struct tensor *a, const struct tensor *b, float beta,
                       const struct tensor *c) {
  bool wrong = card_has_fault("wrong-answers");
  for (int64_t row = 0; row < c->sizes[0]; row++) {
    for (int64_t column = 0; column < c->sizes[1]; column++) {
      float sum = 0;
      for (int64_t k = 0; k < a->sizes[1]; k++) {
        sum += load_element(a->type, a->data, row * a->strides[0] + k * a->strides[1]) *
               load_element(b->type, b->data, k * b->strides[0] + column * b->strides[1]);
      }
      accumulate(c, (int64_t[MAX_RANK]){row, column}, alpha * sum, beta, wrong);
    }
  }
}

enum { IMAGE, CHANNEL, FIRST_SPATIAL };

// One element of a convolution's output, whose channel reads the input's from `first_channel` on.
static float sum_window(const struct convolution *convolution, const struct tensor *x, const struct tensor *w,
                        const int64_t *output, int64_t first_channel) {
  float sum = 0;
  int64_t tap[MAX_RANK] = {output[CHANNEL]};
  do {
    int64_t input[MAX_RANK] = {output[IMAGE], first_channel + tap[CHANNEL]};
    bool inside = true;
    for (int axis = FIRST_SPATIAL; axis < x->rank; axis++) {
      int spatial = axis - FIRST_SPATIAL;
      int64_t step = convolution->mirrored ? w->sizes[axis] - 1 - tap[axis] : tap[axis];
      input[axis] = output[axis] * convolution->strides[spatial] + step * convolution->dilations[spatial] -
                    convolution->padding[spatial];
      inside &= input[axis] >= 0 && input[axis] < x->sizes[axis];
    }
    if (inside) sum += get(x, input) * get(w, tap);
  } while (advance(w, CHANNEL, tap));
  return sum;
}

void convolve(const struct convolution *convolution, float alpha, const struct tensor *x,
              const struct tensor *w, float beta, const struct tensor *y) {
  bool wrong = card_has_fault("wrong-answers");
  int64_t groups = x->sizes[CHANNEL] / w->sizes[CHANNEL];
  int64_t index[MAX_RANK] = {0};
  do {
    int64_t group = index[CHANNEL] / (y->sizes[CHANNEL] / groups);
    float sum = sum_window(convolution, x, w, index, group * w->sizes[CHANNEL]);
    accumulate(y, index, alpha * sum, beta, wrong);
  } while (advance(y, 0, index));
}

void combine(float (*operation)(float, float), float alpha, const struct tensor *a, float beta,
             const struct tensor *b, const struct tensor *y) {
  int64_t index[MAX_RANK] = {0};
  do {
    set(y, index, operation(alpha * get(a, index), beta == 0 ? 0 : beta * get(b, index)));
  } while (advance(y, 0, index));
}
