#include "tests/backends/trial.h"

#include "backends/cpu/fp8.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// All ones is a NaN in every type, so a stray read shows in the result, and a stray write in the guard.
enum { GUARD_BYTES = 4096, GUARD_VALUE = 0xff };
// One wrong element hides in a large tensor's error, so each has a bound too: this many times the tensor's.
enum { ELEMENT_SLACK = 30 };

uint16_t bf16_from_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float bf16_to_float(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

Trial trial_start(Backend *backend)
{
    return (Trial){backend, .random = {1}};
}

float *filled(int64_t count, float value)
{
    float *values = xcalloc(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

// The sum of four uniform values is near enough to normal, and ten times quicker.
float *bell(Trial *trial, int64_t count, float deviation)
{
    float *values = xcalloc(count, sizeof *values), scale = deviation * sqrtf(3) / 65536;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_next(&trial->random);
        int sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        values[i] = bf16_to_float(bf16_from_float((sum - 2 * 65535) * scale));
    }
    return values;
}

float *between(Trial *trial, int64_t count, float low, float high)
{
    float *values = xcalloc(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = bf16_to_float(bf16_from_float(low + (high - low) * random_uniform(&trial->random)));
    return values;
}

static void *add_tensor(Trial *trial, TrialTensor tensor)
{
    assert(trial->count < MAX_TRIAL_TENSORS);
    trial->tensors[trial->count++] = tensor;
    return tensor.device;
}

static void *upload_between_guards(Trial *trial, TrialTensor tensor)
{
    Backend *backend = trial->backend;
    size_t bytes = tensor.count * tensor.each, total = bytes + 2 * GUARD_BYTES;
    char *image = memset(xmalloc(total), GUARD_VALUE, total);
    if (tensor.initial)
        memcpy(image + GUARD_BYTES, tensor.initial, bytes);
    tensor.block = backend->allocate(backend, total);
    assert(tensor.block);
    tensor.device = tensor.block + GUARD_BYTES;
    backend->upload(backend, tensor.block, image, total);
    free(image);
    return add_tensor(trial, tensor);
}

static void *upload_values(Trial *trial, TrialTensor tensor, Element element, float *values)
{
    tensor.each = element == FLOATS ? sizeof(float) : trial->backend->traits.activation_bytes;
    tensor.initial = values;
    if (values && tensor.each == sizeof(uint16_t)) {
        uint16_t *narrow = xcalloc(tensor.count, sizeof *narrow);
        for (int64_t i = 0; i < tensor.count; i++)
            narrow[i] = bf16_from_float(values[i]);
        free(values);
        tensor.initial = narrow;
    }
    return upload_between_guards(trial, tensor);
}

void *input(Trial *trial, const char *name, Element element, int64_t count, float *values)
{
    return upload_values(trial, (TrialTensor){name, READ, .count = count}, element, values);
}

void *input_bytes(Trial *trial, const char *name, const void *bytes, size_t size)
{
    void *copy = memcpy(xmalloc(size), bytes, size);
    return upload_between_guards(trial, (TrialTensor){name, READ, .count = size, .each = 1, .initial = copy});
}

void *updated(Trial *trial, const char *name, Element element, int64_t count, float *values, double tolerance)
{
    return upload_values(trial, (TrialTensor){name, WRITTEN, tolerance, .count = count}, element, values);
}

void *output(Trial *trial, const char *name, Element element, int64_t count, double tolerance)
{
    return updated(trial, name, element, count, NULL, tolerance);
}

void *scratch(Trial *trial, size_t bytes)
{
    return upload_between_guards(trial, (TrialTensor){"scratch", SCRATCH, .count = bytes, .each = 1});
}

void *spoilt(Trial *trial, const char *name, int64_t count, float *values)
{
    return upload_values(trial, (TrialTensor){name, SCRATCH, .count = count}, ACTIVATIONS, values);
}

void *working_copy(Trial *trial, float *master, int64_t count, float *values)
{
    if (trial->backend->traits.activation_bytes != sizeof(float))
        return updated(trial, "working", ACTIVATIONS, count, values, ROUNDED_ONCE);
    free(values);
    return add_tensor(trial, (TrialTensor){"working", WRITTEN, ROUNDED_ONCE, count, sizeof(float), .device = master});
}

void *fp8_input(Trial *trial, const char *name, Fp8 *fp8, float reach, int64_t count, float *values)
{
    Fp8Scale scale = fp8_scale(fp8->format, reach);
    fp8->scale = input_bytes(trial, "scale", &scale, sizeof scale);
    uint8_t *bytes = xmalloc(count);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = fp8_encode(fp8->format, values[i] / scale.unit);
    free(values);
    return upload_between_guards(trial, (TrialTensor){name, READ, .count = count, .each = 1, .initial = bytes});
}

Fp8 fp8_to_write(Trial *trial, Fp8Format format)
{
    return (Fp8){format, output(trial, "scale", FLOATS, 2, FP32)};
}

void *fp8_output(Trial *trial, const char *name, Fp8 fp8, int64_t count, double tolerance)
{
    return upload_between_guards(trial, (TrialTensor){name, WRITTEN, tolerance, count, 1, .format = fp8.format});
}

void expect(Trial *trial, const void *device, float *values)
{
    int i = 0;
    while (trial->tensors[i].device != device)
        i++;
    trial->tensors[i].expected = values;
}

static bool is_guard(const unsigned char *bytes)
{
    return bytes[0] == GUARD_VALUE && memcmp(bytes, bytes + 1, GUARD_BYTES - 1) == 0;
}

static void inspect(Buffer *faults, TrialTensor *tensor, const unsigned char *data)
{
    size_t bytes = tensor->count * tensor->each;
    if (!is_guard(data - GUARD_BYTES))
        buffer_printf(faults, " [write before %s]", tensor->name);
    if (tensor->block && !is_guard(data + bytes))
        buffer_printf(faults, " [write past %s]", tensor->name);
    if (tensor->role == READ && memcmp(data, tensor->initial, bytes) != 0)
        buffer_printf(faults, " [input %s changed]", tensor->name);
    if (tensor->role != WRITTEN)
        return;
    tensor->result = xcalloc(tensor->count, sizeof(float));
    if (tensor->each == sizeof(float))
        memcpy(tensor->result, data, bytes);
    else
        for (int64_t i = 0; i < tensor->count; i++)
            tensor->result[i] =
                tensor->format ? fp8_decode(tensor->format, data[i]) : bf16_to_float(((const uint16_t *)data)[i]);
}

int trial_finish(Trial *trial, Error *err)
{
    Backend *backend = trial->backend;
    int status = 0;
    for (int i = 0; i < trial->count && status == 0; i++) {
        TrialTensor *tensor = &trial->tensors[i];
        size_t total = tensor->count * tensor->each + 2 * GUARD_BYTES;
        unsigned char *image = xmalloc(total);
        backend->download(backend, image, (char *)tensor->device - GUARD_BYTES, total);
        status = backend->wait(backend, EVERYTHING, err);
        if (status == 0)
            inspect(&trial->faults, tensor, image + GUARD_BYTES);
        free(image);
    }
    return status;
}

void trial_free(Trial *trial)
{
    for (int i = 0; i < trial->count; i++) {
        TrialTensor *tensor = &trial->tensors[i];
        if (tensor->block)
            trial->backend->release(trial->backend, tensor->block);
        free(tensor->initial);
        free(tensor->result);
        free(tensor->expected);
    }
    buffer_free(&trial->faults);
}

static bool tensors_agree(Buffer *report, const TrialTensor *tensor, const float *want, double tolerance)
{
    const float *got = tensor->result;
    double squares = 0, error_squares = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        squares += (double)want[i] * want[i];
        error_squares += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
    }
    double error = error_squares == 0 ? 0 : sqrt(error_squares / squares), typical = sqrt(squares / tensor->count);

    int64_t wrong = 0, first = 0, last = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        double bound = tolerance * ELEMENT_SLACK * (fabsf(want[i]) + (tensor->expected ? 0 : typical));
        if (fabsf(got[i] - want[i]) <= bound)
            continue;
        first = wrong++ ? first : i;
        last = i;
    }

    buffer_printf(report, error == 0 ? " %s 0" : " %s %.1e", tensor->name, error);
    if (!(error <= tolerance))
        buffer_printf(report, " [over %.1e]", tolerance);
    if (wrong)
        buffer_printf(report, " [%lld of %lld wrong, from %lld (%g, not %g) to %lld]", (long long)wrong,
                      (long long)tensor->count, (long long)first, got[first], want[first], (long long)last);
    return error <= tolerance && !wrong;
}

bool trials_agree(Buffer *report, const Trial *got, const Trial *want, bool exactly)
{
    assert(got->count == want->count);
    bool agree = !got->faults.size && !want->faults.size;
    for (int i = 0; i < got->count; i++) {
        const TrialTensor *tensor = &got->tensors[i];
        if (tensor->role == WRITTEN && tensor->expected)
            agree &= tensors_agree(report, tensor, tensor->expected, tensor->tolerance);
        if (tensor->role == WRITTEN && (exactly || !tensor->expected))
            agree &= tensors_agree(report, tensor, want->tensors[i].result, exactly ? 0 : tensor->tolerance);
    }
    if (got->faults.size)
        buffer_printf(report, "%s", got->faults.data);
    if (want->faults.size)
        buffer_printf(report, " reference:%s", want->faults.data);
    return agree;
}
