// The recurrence of one LSTM direction, forward and backward, in float32.
//
// Every array has a row per frame, clip after clip, with a gap row before and after each clip. The gap rows hold
// zeros, which are the initial state. Gates are in PyTorch's order: input, forget, candidate, output.
// The weights come in panels of 4 vectors by `depth`, each for a few neighbouring units.

#include "product.h"

namespace {

struct Clips {
    const Index *first_rows, *lengths;  // longest first, so that those still running are a prefix
    Index count, units;
    Index direction;  // 1 or -1: from a frame's row to the next frame's
};

// At one frame of each clip that has it, multiplies the row `offset` away in `source` with each panel, and hands the
// sums to `finish`. `fetch` asks for the memory that it will need. Each thread keeps to its own panels.
template <int HALVES, class Fetch, class Finish>
void step(const Clips &clips, Index frame, float *source, Index offset, const Floats *panels, Fetch fetch,
          Finish finish) {
    const Index width = HALVES ? 4 * clips.units : clips.units, depth = width >> HALVES, span = LANES << HALVES;
    Index running = clips.count;
    while (clips.lengths[running - 1] <= frame) running--;
    const Index blocks = (running + MOST_ROWS - 1) / MOST_ROWS;
#pragma omp for schedule(static) collapse(2)
    for (Index unit = 0; unit < clips.units; unit += span)
        for (Index block = 0; block < blocks; block++) {
            const Index first = block * running / blocks, count = (block + 1) * running / blocks - first;
            Index rows[MOST_ROWS];
            float *inputs[MOST_ROWS];
            Floats sums[MOST_ROWS][4];
            for (int r = 0; r < count; r++) {
                rows[r] = clips.first_rows[first + r] + clips.direction * frame;
                inputs[r] = source + (rows[r] + offset) * width;
                fetch(rows[r], unit);
            }
            multiply<MOST_ROWS, HALVES>(count, inputs, panels + unit / span * depth * 4, depth, sums);
            for (int r = 0; r < count; r++) finish(rows[r], unit, sums[r]);
        }
}

}  // namespace

extern "C" int lanes(Index) { return LANES; }

// `gates` comes as the input's share of each gate, and leaves as the gates' activations.
extern "C" void lstm_forward(Index threads, const Index *first_rows, const Index *lengths, Index count, Index units,
                             Index on, const Floats *panels, float *gates, float *cells, float *outputs) {
    // Unless it is inlined, GCC drops a function that only prefetches.
    auto fetch = [=](Index row, Index unit) __attribute__((always_inline)) {
        for (int j = 0; j < 4; j++) __builtin_prefetch(gates + (4 * row + j) * units + unit);
        __builtin_prefetch(cells + row * units + unit);
        __builtin_prefetch(outputs + row * units + unit);
    };
    auto finish = [=](Index row, Index unit, const Floats *sums) {
        float *gate = gates + 4 * row * units + unit, *cell = cells + row * units + unit;
        Floats input = at(gate) = sigmoid(at(gate) + sums[0]);
        Floats forget = at(gate + units) = sigmoid(at(gate + units) + sums[1]);
        Floats candidate = at(gate + 2 * units) = hyperbolic_tangent(at(gate + 2 * units) + sums[2]);
        Floats output = at(gate + 3 * units) = sigmoid(at(gate + 3 * units) + sums[3]);
        at(cell) = forget * at(cell - on * units) + input * candidate;
        at(outputs + row * units + unit) = output * hyperbolic_tangent(at(cell));
    };
#pragma omp parallel num_threads(threads)
    for (Index frame = 0; frame < lengths[0]; frame++)
        step<0>({first_rows, lengths, count, units, on}, frame, outputs, -on, panels, fetch, finish);
}

// `carried` comes as the outputs' gradient, and leaves as what each frame passes to the cell before it.
extern "C" void lstm_backward(Index threads, const Index *first_rows, const Index *lengths, Index count, Index units,
                              Index on, const Floats *panels, float *gates, float *cells, float *carried,
                              float *of_gates) {
    auto fetch = [=](Index row, Index unit) __attribute__((always_inline)) {
        for (int half = 0; half < 2; half++, unit += LANES) {
            for (int j = 0; j < 4; j++) __builtin_prefetch(gates + (4 * row + j) * units + unit);
            for (int j = 0; j < 4; j++) __builtin_prefetch(of_gates + (4 * row + j) * units + unit);
            __builtin_prefetch(cells + (row - on) * units + unit);
            __builtin_prefetch(carried + row * units + unit);
        }
    };
    auto finish = [=](Index row, Index unit, const Floats *sums) {
        for (int half = 0; half < 2; half++, unit += LANES) {
            float *gate = gates + 4 * row * units + unit, *of_gate = of_gates + 4 * row * units + unit;
            float *cell = cells + row * units + unit, *carry = carried + row * units + unit;
            Floats input = at(gate), forget = at(gate + units), candidate = at(gate + 2 * units);
            Floats output = at(gate + 3 * units), squashed = hyperbolic_tangent(at(cell));
            Floats of_output = at(carry) + sums[half] + sums[2 + half];
            Floats of_cell = at(carry + on * units) + of_output * output * (1.0f - squashed * squashed);
            at(of_gate) = of_cell * candidate * input * (1.0f - input);
            at(of_gate + units) = of_cell * at(cell - on * units) * forget * (1.0f - forget);
            at(of_gate + 2 * units) = of_cell * input * (1.0f - candidate * candidate);
            at(of_gate + 3 * units) = of_output * squashed * output * (1.0f - output);
            at(carry) = of_cell * forget;
        }
    };
#pragma omp parallel num_threads(threads)
    for (Index frame = lengths[0] - 1; frame >= 0; frame--)
        step<1>({first_rows, lengths, count, units, on}, frame, of_gates, on, panels, fetch, finish);
}
