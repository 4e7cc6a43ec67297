// One contraction on Eigen's tensor module, column-major. contraction.py compiles it once for each
// SCALAR, RANK_A, RANK_B and PAIRS.

#define EIGEN_USE_THREADS
#include <algorithm>
#include <unsupported/Eigen/CXX11/Tensor>

constexpr int RANK_C = RANK_A + RANK_B - 2 * PAIRS;

template <typename Array> Array take(const long *&numbers) {
    Array array;
    for (std::size_t i = 0; i < array.size(); i++) array[i] = *numbers++;
    return array;
}

template <int Rank> auto tensor(SCALAR *data, const long *&numbers) {
    return Eigen::TensorMap<Eigen::Tensor<SCALAR, Rank>>(data, take<Eigen::array<long, Rank>>(numbers));
}

// `numbers` has the shapes of A, B, their product and C, then the shuffle and the pairs.
// The product has its own memory, which spares Eigen an allocation.
extern "C" void contract(int threads, SCALAR *a, SCALAR *b, SCALAR *product, SCALAR *c, const long *numbers) {
    static Eigen::ThreadPool pool(threads);
    Eigen::ThreadPoolDevice device(&pool, threads);
    auto left = tensor<RANK_A>(a, numbers);
    auto right = tensor<RANK_B>(b, numbers);
    auto unshuffled = tensor<RANK_C>(product, numbers);
    auto out = tensor<RANK_C>(c, numbers);
    auto shuffle = take<Eigen::array<long, RANK_C>>(numbers);
    Eigen::array<Eigen::IndexPair<long>, PAIRS> pairs;
    for (int i = 0; i < PAIRS; i++) pairs[i] = {numbers[2 * i], numbers[2 * i + 1]};

    bool is_in_order = std::is_sorted(shuffle.begin(), shuffle.end());
    (is_in_order ? out : unshuffled).device(device) = left.contract(right, pairs);
    if (!is_in_order) out.device(device) = unshuffled.shuffle(shuffle);
}
