// What Python calls: a run's loss and accuracy on a batch, its gradients if wanted, and the step in update.h.
#include "lstm.h"
#include "memory.h"
#include "transformer.h"
#include "unrolled.h"
#include "update.h"

template <class Model>
int64_t run_if_room(const Job& job, void* scratch, int64_t bytes) {
  Arena sizing{0}, arena{reinterpret_cast<uintptr_t>(scratch)};
  Model{sizing, job};
  int64_t needed = sizing.next + 64;
  if (needed > bytes) return needed;
  WithoutSubnormals fast;
  job.scores[0] = job.scores[1] = 0;
  Model(arena, job).run();
  return 0;
}

static bool all_within(const int64_t* values, int64_t count, int64_t lowest, int64_t end) {
  for (int64_t i = 0; values && i < count; i++)
    if (values[i] < lowest || values[i] >= end) return false;
  return true;
}

// Returns 0 when done, the bytes of scratch needed if there are too few, or -1 for a token out of range.
extern "C" int64_t run(const Job& job, void* scratch, int64_t bytes) {
  int64_t places = job.examples * job.steps, end = job.vocabulary_size;
  if (!all_within(job.tokens, places, 0, end) || !all_within(job.cues, places, -1, end) ||
      !all_within(job.targets, job.examples * job.answers, 0, job.classes))
    return -1;
  switch (job.kind) {
    case PLAIN_RNN: return run_if_room<Unrolled<RNN>>(job, scratch, bytes);
    case GATED_RNN: return run_if_room<Unrolled<LSTM>>(job, scratch, bytes);
    case STACK_RNN: return run_if_room<Unrolled<StackRNN>>(job, scratch, bytes);
    case TAPE_RNN: return run_if_room<Unrolled<TapeRNN>>(job, scratch, bytes);
    default: return run_if_room<Transformer>(job, scratch, bytes);
  }
}

// Multiplies and adds in registers alone, as fast as this core can. Returns how many it did.
extern "C" int64_t multiply_adds(int64_t rounds) {
  constexpr int CHAINS = 12;  // Enough to hide the latency, and few enough for 16 registers.
  volatile float unknown = 0.5f;
  Vector half = Vector{} + unknown, chains[CHAINS];
  UNROLLED for (int i = 0; i < CHAINS; i++) chains[i] = Vector{} + (unknown + i);
  for (int64_t round = 0; round < rounds; round++)
    UNROLLED for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * half + half;
  UNROLLED for (int i = 0; i < CHAINS; i++) unknown = sum(chains[i]);
  return rounds * CHAINS * LANES;
}
