// The CTC loss and its gradient, in float32. A text of n labels has 2n + 1 states: a blank around every label.

#include "vectors.h"

namespace {

constexpr int MARGIN = 2;  // states that are never entered, at both ends of a row

// The log-probability of coming to each state from `row`: by staying, by a step, or by skipping a blank.
void advance(float *row, float *skips, Index width, Index direction, float *next) {
    for (Index s = MARGIN; s < width - MARGIN; s += LANES) {
        Floats skipping = at(row + s - 2 * direction) + at(skips + s + 1 - direction);
        at(next + s) = log_sum_exp(at(row + s), at(row + s - direction), skipping);
    }
}

float utterance(const float *log_probs, Index frames, Index classes, const Index *text, Index length, Index blank,
                float *gradient) {
    const Index end = MARGIN + 2 * length + 1, width = (2 * length + LANES) / LANES * LANES + 2 * MARGIN;
    const Index size = (frames + 4) * width;
    float *skips = new float[size], *after = skips + width, *spare = after + width, *before = spare + width;
    Index *labels = new Index[end];
    for (Index n = 0; n < size; n++) skips[n] = NEVER;
    for (Index s = MARGIN; s < end; s++) {
        labels[s] = s % 2 ? text[(s - MARGIN) / 2] : blank;
        if (s >= 2 * MARGIN && labels[s] != labels[s - 2]) skips[s] = 0;
    }

    // Row t + 1 of `before` holds the paths through frame t. Row 0 and the first `after` hold the two ends.
    before[MARGIN] = after[end - 1] = 0;
    for (Index t = 0; t < frames; t++) {
        float *row = before + (t + 1) * width;
        advance(row - width, skips, width, 1, row);
        for (Index s = MARGIN; s < end; s++) row[s] += log_probs[t * classes + labels[s]];
    }
    const float *last = before + frames * width + end;
    const float total = log_sum_exp(Floats{} + last[-1], Floats{} + last[-2], Floats{} + NEVER)[0];

    for (Index t = frames; gradient && !(total < NEVER / 2) && t-- > 0;) {
        float *shares = before + (t + 1) * width, *of_frame = gradient + t * classes, *earlier = spare;
        advance(after, skips, width, -1, earlier);
        for (Index s = MARGIN; s < end; s += LANES)
            at(shares + s) = exponential(at(shares + s) + at(earlier + s) - total);
        float sum = 0;
        for (Index s = MARGIN; s < end; s++) {
            sum += shares[s];
            of_frame[labels[s]] -= shares[s];
            earlier[s] += log_probs[t * classes + labels[s]];
        }
        for (Index label = 0; label < classes; label++) of_frame[label] /= sum;  // 1, but for rounding
        spare = after, after = earlier;
    }
    delete[] skips;
    delete[] labels;
    return total < NEVER / 2 ? 0 : -total;
}

}  // namespace

// `log_probs` and `gradient`, which is zeros or null, are (batch, frames, classes). Text n ends where n + 1 starts.
extern "C" void ctc(Index threads, Index batch, Index frames, Index classes, Index blank, const float *log_probs,
                    const Index *lengths, const Index *texts, const Index *starts, float *losses, float *gradient) {
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (Index n = 0; n < batch; n++) {
        const Index offset = n * frames * classes;
        losses[n] = utterance(log_probs + offset, lengths[n], classes, texts + starts[n], starts[n + 1] - starts[n],
                              blank, gradient ? gradient + offset : nullptr);
    }
}
