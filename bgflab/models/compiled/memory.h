// One time step of the Stack-RNN and of the Tape-RNN. The equations are in ../memory.py.
#pragma once

#include "cells.h"

// Cells have eight numbers in the paper, which would leave half of a wider vector empty.
constexpr int64_t PIECE = LANES < 8 ? LANES : 8;
typedef float Piece __attribute__((vector_size(4 * PIECE)));

inline Piece* pieces(Vector* vectors) { return reinterpret_cast<Piece*>(vectors); }

// The RNN, reading the memory's first cell and choosing among ACTIONS. Cells are padded with zeros.
template <int ACTIONS>
struct MemoryRNN : RNN {
  static constexpr bool SHARES_PREFIXES = true;
  int64_t width;
  Dense reader, action;
  History read, shares, memory;
  Matrix value, d_value, d_read, d_logits, d_memories[2];

  MemoryRNN(Arena& arena, const Job& job, int64_t cells, int64_t action_index)
      : RNN(arena, job), width((job.cell_size + PIECE - 1) / PIECE),
        reader(arena, job, job.cell_size, job.hidden_size, {0, input.slice.row_length, 0, job.vocabulary_size}, false),
        action(arena, job, job.hidden_size, ACTIONS, action_index),
        read(arena, job, job.cell_size), shares(arena, job, ACTIONS), memory(arena, job, cells * width * PIECE),
        value(rows(arena, job.cell_size)), d_value(rows(arena, job.cell_size)), d_read(rows(arena, job.cell_size)),
        d_logits(rows(arena, ACTIONS)),
        d_memories{rows(arena, cells * width * PIECE), rows(arena, cells * width * PIECE)} {}

  template <class Action>
  void each_state(Action act) { act(hidden), act(read), act(memory); }
  template <class Action>
  void each_gradient_before(Step s, Action act) { act(d_hidden), act(d_read), act(d_memories[1 - s.t % 2]); }
  void start_back() {
    RNN::start_back();
    d_value.clear(), d_read.clear(), d_logits.clear(), d_memories[0].clear(), d_memories[1].clear();
  }

  // Nothing reads the memory after the last step, so that one only has a new hidden state.
  bool is_last(Step s) const { return s.t + 1 == job.steps; }

  void take_in(Step s) {
    RNN::step(s, false);
    reader.add(s.after(hidden), s.before(read), true);
  }

  void decide(Step s) {
    take_in(s);
    s.after(read).clear();  // Its padding may be wider than a cell's.
    Matrix logits = s.after(shares);
    action.write(logits, s.after(hidden));
    for (int64_t row = 0; row < s.rows; row++) softmax(logits[row], ACTIONS);
  }

  // `d_shares` are still to be summed over their lanes.
  void softmax_back(const float* share, const Piece* d_shares, int64_t row) {
    float weighted[ACTIONS], total = 0;
    for (int a = 0; a < ACTIONS; a++) total += weighted[a] = share[a] * sum(d_shares[a]);
    for (int a = 0; a < ACTIONS; a++) floats(d_logits[row])[a] = weighted[a] - share[a] * total;
  }

  void decide_back(Step s) {
    action.back(d_logits.first(s.rows), s.after(hidden), {d_hidden.first(s.rows)});
    take_in_back(s);
  }

  void take_in_back(Step s) {
    RNN::step_back(s);
    reader.back(d_sum.first(s.rows), s.before(read), {d_read.first(s.rows), ZEROS});
  }
};

// A row of `memory` holds the value to push, the live cells from the top down, and two cells of zeros.
struct StackRNN : MemoryRNN<3> {
  Dense writer;

  StackRNN(Arena& arena, const Job& job)
      : MemoryRNN(arena, job, min(job.memory_size, job.steps / 2) + 3, 8),
        writer(arena, job, job.hidden_size, job.cell_size, 6) {}

  template <class Action>
  void each_layer(Action act) { RNN::each_layer(act), act(reader), act(action), act(writer); }

  // In pieces. Deeper cells are still empty, or can no longer reach the top.
  int64_t live(int64_t t) const { return width * min(job.memory_size, min(t, job.steps - t)); }

  void step(Step s) {
    if (is_last(s)) return take_in(s);
    decide(s);
    writer.write(value.first(s.rows), s.after(hidden));
    const int64_t count = live(s.t + 1), w = width;
    Matrix olds = s.before(memory), nows = s.after(memory), choices = s.after(shares), tops = s.after(read);
    for (int64_t row = 0; row < s.rows; row++) {
      Piece *old = pieces(olds[row]) + w, *now = pieces(nows[row]) + w;
      const float push = floats(choices[row])[0], pop = floats(choices[row])[1], keep = floats(choices[row])[2];
      for (int64_t v = 0; v < w; v++) old[v - w] = pieces(value[row])[v];
      for (int64_t v = 0; v < count; v++) now[v] = push * old[v - w] + pop * old[v + w] + keep * old[v];
      for (int64_t v = 0; v < w; v++) now[count + v] = now[count + w + v] = Piece{}, pieces(tops[row])[v] = now[v];
    }
  }

  void step_back(Step s) {
    if (is_last(s)) return take_in_back(s);
    const int64_t count = live(s.t + 1), old_count = live(s.t), w = width;
    Matrix olds = s.before(memory), choices = s.after(shares);
    for (int64_t row = 0; row < s.rows; row++) {
      Piece *old = pieces(olds[row]) + w, *d = pieces(d_memories[s.t % 2][row]) + w;
      Piece* d_old = pieces(d_memories[1 - s.t % 2][row]) + w;
      const float *share = floats(choices[row]), push = share[0], pop = share[1], keep = share[2];
      for (int64_t v = 0; v < w; v++) d[v] += pieces(d_read[row])[v], pieces(d_value[row])[v] = push * d[v];
      Piece d_shares[3] = {};
      for (int64_t v = 0; v < count; v++)
        d_shares[0] += d[v] * old[v - w], d_shares[1] += d[v] * old[v + w], d_shares[2] += d[v] * old[v];
      softmax_back(share, d_shares, row);
      for (int64_t v = 0; v < old_count; v++) d_old[v] = push * d[v + w] + pop * d[v - w] + keep * d[v];
      for (int64_t v = 0; v < 2 * w; v++) d_old[old_count + v] = Piece{};
    }
    writer.back(d_value.first(s.rows), s.after(hidden), {d_hidden.first(s.rows)});
    decide_back(s);
  }
};

// A row of `memory` is the tape. Its first cell is overwritten in place, and `read` keeps what it held.
struct TapeRNN : MemoryRNN<5> {
  Dense mlp[3];
  History first, second;
  Matrix d_first, d_second;

  TapeRNN(Arena& arena, const Job& job)
      : MemoryRNN(arena, job, job.memory_size, 12),
        mlp{{arena, job, job.hidden_size, job.mlp_width, 6},
            {arena, job, job.mlp_width, job.mlp_width, 8},
            {arena, job, job.mlp_width, job.cell_size, 10}},
        first(arena, job, job.mlp_width), second(arena, job, job.mlp_width),
        d_first(rows(arena, job.mlp_width)), d_second(rows(arena, job.mlp_width)) {}

  template <class Action>
  void each_layer(Action act) {
    RNN::each_layer(act), act(reader), act(action);
    for (Dense& layer : mlp) act(layer);
  }

  // Cuts the tape into stretches in which no roll wraps round. In each, piece v of the tape rolled by
  // `sign` times action a's shift is piece v + offsets[a] of the tape.
  template <class Action>
  void each_stretch(int64_t sign, Action act) const {
    const int64_t size = job.memory_size * width, n = job.input_length, shifts[5] = {0, -1, 1, -n, n};
    for (int64_t start = 0, end; start < size; start = end) {
      int64_t offsets[5];
      end = size;
      for (int a = 0; a < 5; a++) {
        offsets[a] = ((start - sign * shifts[a] * width) % size + size) % size - start;
        end = min(end, size - offsets[a]);
      }
      act(start, end, offsets);
    }
  }

  // Calls act(piece of a, piece of b) for the first cell in each row.
  template <class Action>
  void each_head(Matrix a, Matrix b, Action act) const {
    for (int64_t row = 0; row < a.rows; row++)
      for (int64_t v = 0; v < width; v++) act(pieces(a[row])[v], pieces(b[row])[v]);
  }

  void step(Step s) {
    if (is_last(s)) return take_in(s);
    decide(s);
    mlp[0].write(s.after(first), s.after(hidden), true);
    mlp[1].write(s.after(second), s.after(first), true);
    mlp[2].write(value.first(s.rows), s.after(second));
    Matrix old = s.before(memory), now = s.after(memory), choices = s.after(shares), heads = s.after(read);
    each_head(old, value, [](Piece& cell, Piece written) { cell = written; });
    each_stretch(1, [&](int64_t start, int64_t end, const int64_t* offsets) {
      for (int64_t row = 0; row < s.rows; row++) {
        const Piece* sources[5];
        float share[5];
        for (int a = 0; a < 5; a++) sources[a] = pieces(old[row]) + offsets[a], share[a] = floats(choices[row])[a];
        for (int64_t v = start; v < end; v++) {
          Piece mixture = share[0] * sources[0][v];
          for (int a = 1; a < 5; a++) mixture += share[a] * sources[a][v];
          pieces(now[row])[v] = mixture;
        }
      }
    });
    each_head(heads, now, [](Piece& head, Piece cell) { head = cell; });
  }

  void step_back(Step s) {
    if (is_last(s)) return take_in_back(s);
    Matrix old = s.before(memory), choices = s.after(shares), d_v = d_value.first(s.rows);
    Matrix d = d_memories[s.t % 2], d_old = d_memories[1 - s.t % 2];
    each_head(d.first(s.rows), d_read, [](Piece& d_cell, Piece d_head) { d_cell += d_head; });
    Piece d_shares[MOST_ROWS][5];
    memset(d_shares, 0, s.rows * sizeof(d_shares[0]));
    each_stretch(-1, [&](int64_t start, int64_t end, const int64_t* offsets) {
      for (int64_t row = 0; row < s.rows; row++) {
        const Piece* sources[5];
        Piece sums[5];
        float share[5];
        for (int a = 0; a < 5; a++)
          sources[a] = pieces(d[row]) + offsets[a], share[a] = floats(choices[row])[a], sums[a] = d_shares[row][a];
        for (int64_t v = start; v < end; v++) {
          Piece mixture = {}, written = pieces(old[row])[v];
          for (int a = 0; a < 5; a++) mixture += share[a] * sources[a][v], sums[a] += written * sources[a][v];
          pieces(d_old[row])[v] = mixture;
        }
        for (int a = 0; a < 5; a++) d_shares[row][a] = sums[a];
      }
    });
    for (int64_t row = 0; row < s.rows; row++) softmax_back(floats(choices[row]), d_shares[row], row);
    each_head(d_v, d_old, [](Piece& d_written, Piece& d_cell) { d_written = d_cell, d_cell = Piece{}; });

    mlp[2].back_through_relu(d_v, s.after(second), d_second.first(s.rows));
    mlp[1].back_through_relu(d_second.first(s.rows), s.after(first), d_first.first(s.rows));
    mlp[0].back(d_first.first(s.rows), s.after(hidden), {d_hidden.first(s.rows)});
    decide_back(s);
  }
};
