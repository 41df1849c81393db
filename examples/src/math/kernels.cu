__device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void activate(float *values, const float *bias, float least, int width, int len) {
    int i = position();
    if (i < len) values[i] = fmaxf(values[i] + bias[i % width], least);
}

extern "C" __global__ void relu_backward(float *gradient, const float *output, int len) {
    int i = position();
    if (i < len && output[i] <= 0.0f) gradient[i] = 0.0f;
}

extern "C" __global__ void cross_entropy(float *logits, const unsigned *labels, float *losses, int classes, int rows) {
    int i = position();
    if (i >= rows) return;
    float *row = logits + i * classes;
    float top = row[0], sum = 0.0f;
    for (int c = 1; c < classes; c++) top = fmaxf(top, row[c]);
    for (int c = 0; c < classes; c++) sum += expf(row[c] - top);
    float log_sum = top + logf(sum);
    for (int c = 0; c < classes; c++) {
        if (c == labels[i]) losses[i] = log_sum - row[c];
        row[c] = (expf(row[c] - log_sum) - (c == labels[i])) / rows;
    }
}

extern "C" __global__ void adam(float *value, const float *gradient, float *mean, float *square, float rate, int len) {
    int i = position();
    if (i >= len) return;
    float g = gradient[i];
    mean[i] = 0.9f * mean[i] + 0.1f * g;
    square[i] = 0.999f * square[i] + 0.001f * g * g;
    value[i] -= rate * mean[i] / (sqrtf(square[i]) + 1e-8f);
}
