// One run's pass over a batch: forwards through time, the loss, and backwards.
#include "memory.h"

template <class Recurrence>
struct Unrolled {
  const Job& job;
  Recurrence cell;
  Dense readout;
  History logits;
  Matrix shown, d_shown;

  Unrolled(Arena& arena, const Job& job)
      : job(job), cell(arena, job), readout(arena, job, job.hidden_size, job.classes, Recurrence::READOUT),
        logits(arena, job, job.classes), shown(cell.rows(arena, job.hidden_size)),
        d_shown(cell.rows(arena, job.hidden_size)) {}

  void run() {
    cell.each_layer([](auto& layer) { layer.load(); }), readout.load();
    job.scores[0] = job.scores[1] = 0;
    for (int64_t first = 0; first < job.examples; first += job.group_size()) {
      int64_t rows = min(job.group_size(), job.examples - first);
      forward(first, rows);
      if (job.gradients) backward(first, rows);
    }
    if (job.gradients) cell.each_layer([](auto& layer) { layer.store(); }), readout.store();
  }

  void forward(int64_t first, int64_t rows) {
    cell.start(rows);
    for (int64_t t = 0; t < job.steps; t++) {
      Step s{t, rows, first * job.steps + t};
      cell.step(s);
      if (answer(t) < 0) continue;
      readout.write(s.after(logits), rectified(s));
      for (int64_t row = 0; row < rows; row++) score(s.after(logits)[row], (first + row) * job.answers + answer(t));
    }
  }

  void backward(int64_t first, int64_t rows) {
    cell.start_back();
    for (int64_t t = job.steps - 1; t >= 0; t--) {
      Step s{t, rows, first * job.steps + t};
      if (answer(t) >= 0) {
        Matrix d = d_shown.first(rows), d_hidden = cell.d_hidden;
        back_through_relu(readout, s.after(logits), rectified(s), d);
        d.each([=](int64_t row, int64_t v) { d_hidden[row][v] += d[row][v]; });
      }
      cell.step_back(s);
    }
  }

  int64_t answer(int64_t t) const { return t - (job.steps - job.answers); }

  Matrix rectified(Step s) {
    Matrix h = s.after(cell.hidden), out = shown.first(s.rows);
    out.each([=](int64_t row, int64_t v) { out[row][v] = relu(h[row][v]); });
    return out;
  }

  // Adds one answer to the mean loss and to the count of right ones, and turns its logits into their gradient.
  void score(Vector* row, int64_t place) {
    float *values = floats(row), weight = 1.0f / (job.examples * job.answers);
    int64_t target = job.targets[place], guess = argmax(values, job.classes);
    float margin = values[guess] - values[target];
    job.scores[0] += double(weight) * (margin + logf(softmax(row, job.classes)));
    job.scores[1] += job.mask[place] && guess == target;
    values[target] -= 1;
    for (int64_t v = 0; v < vectors_for(job.classes); v++) row[v] *= weight;
  }
};

template <class Recurrence>
int64_t run_if_room(const Job& job, void* scratch, int64_t bytes) {
  Arena sizing{0}, arena{reinterpret_cast<uintptr_t>(scratch)};
  Unrolled<Recurrence>{sizing, job};
  int64_t needed = sizing.next + 64;
  if (needed > bytes) return needed;
  WithoutSubnormals fast;
  Unrolled<Recurrence>(arena, job).run();
  return 0;
}

static bool all_within(const int64_t* values, int64_t count, int64_t lowest, int64_t end) {
  for (int64_t i = 0; values && i < count; i++)
    if (values[i] < lowest || values[i] >= end) return false;
  return true;
}

// Returns 0 when done, the bytes of scratch needed if there are too few, or -1 for a token out of range.
extern "C" int64_t run(const Job& job, void* scratch, int64_t bytes) {
  int64_t places = job.examples * job.steps;
  if (!all_within(job.tokens, places, 0, job.vocabulary_size) || !all_within(job.cues, places, -1, job.vocabulary_size) ||
      !all_within(job.targets, job.examples * job.answers, 0, job.classes))
    return -1;
  decltype(&run_if_room<RNN>) cells[] = {run_if_room<RNN>, run_if_room<LSTM>, run_if_room<StackRNN>, run_if_room<TapeRNN>};
  return cells[job.cell](job, scratch, bytes);
}
