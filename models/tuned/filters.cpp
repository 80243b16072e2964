// Grouped filters along time, in float32, which skip each clip's padding.

#include "product.h"

namespace {

constexpr int MOST_TAPS = 11;

// (clips, groups, channels, frames), with contiguous frames.
struct Signal {
    float *values;
    const Index *strides;

    float *row(Index clip, Index group, Index channel) const {
        return values + clip * strides[0] + group * strides[1] + channel * strides[2];
    }
};

// One vector of frames. Four of them, from any clips, make the columns of a panel.
struct Chunk {
    Index clip, start, length;
};

void gather(const Signal &inputs, Index group, Index channels, Index taps, const Chunk &chunk, Floats *column) {
    const Index first = chunk.start - taps / 2, count = LANES + taps - 1;
    const Index from = first < 0 ? -first : 0, to = first + count > chunk.length ? chunk.length - first : count;
    float edge[LANES + MOST_TAPS] = {};
    for (Index channel = 0; channel < channels; channel++) {
        float *window = inputs.row(chunk.clip, group, channel) + first;
        __builtin_prefetch(window + 4 * LANES + count, 0, 2);
        if (to - from < count) {
            for (Index n = from; n < to; n++) edge[n] = window[n];
            window = edge;
        }
        for (Index tap = 0; tap < taps; tap++, column += 4) *column = at(window + tap);
    }
}

void put(Floats values, const Chunk &chunk, Index frames, float *row) {
    if (chunk.start + LANES < chunk.length) {
        at(row + chunk.start) = values;
        return;
    }
    for (Index n = chunk.start; n < chunk.length; n++) row[n] = values[n - chunk.start];
    for (Index n = chunk.length; n < frames; n++) row[n] = 0;
}

// One group's outputs for up to four chunks, whose inputs `panel` holds.
void write(const Signal &outputs, Index group, Index channels, Index frames, const Chunk *chunks, Index columns,
           const Floats *panel, Index depth, float *weights, const float *biases) {
    const Index blocks = (channels + MOST_ROWS - 1) / MOST_ROWS;
    for (Index block = 0; block < blocks; block++) {
        const Index first = block * channels / blocks, count = (block + 1) * channels / blocks - first;
        float *rows[MOST_ROWS], *places[MOST_ROWS][4];
        Floats sums[MOST_ROWS][4];
        for (int r = 0; r < count; r++) {
            rows[r] = weights + (group * channels + first + r) * depth;
            for (int j = 0; j < columns; j++) {
                places[r][j] = outputs.row(chunks[j].clip, group, first + r);
                __builtin_prefetch(places[r][j] + chunks[j].start + LANES - 1);
            }
        }
        multiply<MOST_ROWS, 0>(count, rows, panel, depth, sums);
        for (int r = 0; r < count; r++) {
            const float bias = biases ? biases[group * channels + first + r] : 0;
            for (int j = 0; j < columns; j++) put(sums[r][j] + bias, chunks[j], frames, places[r][j]);
        }
    }
}

}  // namespace

// `weights` is (groups, out_channels, in_channels, taps) and `biases` (groups, out_channels). Every length is positive.
extern "C" void filter(Index threads, Index clips, Index groups, Index in_channels, Index frames, Index out_channels,
                       Index taps, const Index *lengths, float *weights, const float *biases,
                       float *input_values, float *output_values, const Index *strides) {
    const Signal inputs = {input_values, strides}, outputs = {output_values, strides + 4};
    const Index depth = in_channels * taps;
    Chunk *chunks = new Chunk[clips * (frames / LANES + 1)];
    Index total = 0;
    for (Index clip = 0; clip < clips; clip++)
        for (Index start = 0; start < lengths[clip]; start += LANES) chunks[total++] = {clip, start, lengths[clip]};

#pragma omp parallel num_threads(threads)
    {
        struct alignas(64) Line { Floats columns[4]; } *lines = new Line[depth]();
        Floats *panel = lines->columns;
#pragma omp for schedule(static) collapse(2)
        for (Index group = 0; group < groups; group++)
            for (Index next = 0; next < total; next += 4) {
                const Index columns = total - next < 4 ? total - next : 4;
                for (int j = 0; j < columns; j++) gather(inputs, group, in_channels, taps, chunks[next + j], panel + j);
                write(outputs, group, out_channels, frames, chunks + next, columns, panel, depth, weights, biases);
            }
        delete[] lines;
    }
    delete[] chunks;
}
