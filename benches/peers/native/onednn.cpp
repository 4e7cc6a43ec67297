// oneDNN's forward convolution, with the same three functions as src/convolution.rs.
// Reordering into the layouts that it runs on is not timed.

#include <oneapi/dnnl/dnnl.hpp>

using namespace dnnl;
using Tag = memory::format_tag;

struct Case {
    int64_t input[4], filter[4], output[4], stride[2], dilation[2], before[2], after[2], groups;
};

struct Prepared {
    convolution_forward convolution;
    std::unordered_map<int, memory> arguments;
};

static engine cpu(engine::kind::cpu, 0);
static stream queue(cpu);

template <size_t N> static memory::dims dims(const int64_t (&values)[N]) { return {values, values + N}; }

static memory::desc floats(const memory::dims &shape, Tag tag) { return {shape, memory::data_type::f32, tag}; }

static memory reordered(memory from, memory to) {
    reorder(from, to).execute(queue, from, to);
    queue.wait();
    return to;
}

// IMAGES is a format: nhwc, or any, which lets it block the channels.
extern "C" Prepared *conv_prepare(const Case &it, float *input, float *filter) {
    auto grouped = dims(it.filter);
    if (it.groups > 1) {
        grouped[0] /= it.groups;
        grouped.insert(grouped.begin(), it.groups);
    }
    convolution_forward::primitive_desc plan(
        cpu, prop_kind::forward_inference, algorithm::convolution_auto, floats(dims(it.input), Tag::IMAGES),
        floats(grouped, Tag::any), floats(dims(it.output), Tag::IMAGES), dims(it.stride),
        {it.dilation[0] - 1, it.dilation[1] - 1}, dims(it.before), dims(it.after));
    memory given_input(floats(dims(it.input), Tag::nhwc), cpu, input);
    memory given_filter(floats(grouped, it.groups > 1 ? Tag::goihw : Tag::oihw), cpu, filter);
    return new Prepared{plan,
                        {{DNNL_ARG_SRC, reordered(given_input, {plan.src_desc(), cpu})},
                         {DNNL_ARG_WEIGHTS, reordered(given_filter, {plan.weights_desc(), cpu})},
                         {DNNL_ARG_DST, {plan.dst_desc(), cpu}}}};
}

extern "C" void conv_run(Prepared *it, size_t calls) {
    while (calls--) it->convolution.execute(queue, it->arguments);
    queue.wait();
}

extern "C" void conv_finish(Prepared *it, float *output) {
    memory result = it->arguments[DNNL_ARG_DST];
    reordered(result, {floats(result.get_desc().get_dims(), Tag::nhwc), cpu, output});
    delete it;
}
