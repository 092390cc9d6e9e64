"""Carries out a plan. This process alone writes to the store; workers only compute."""

import concurrent.futures
import contextlib
import math
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from bgflab.runs import archive
from bgflab.runs.continuation import require_continuable
from bgflab.runs.identity import storable
from bgflab.runs.interrupts import deferred_interrupt
from bgflab.runs.job import Job, Outcome, Paused
from bgflab.runs.packing import effort_per_step
from bgflab.runs.plan import Plan, Work
from bgflab.runs.workers import Future, Workers
from bgflab.training.progress import progress_bar

_POLL_SECONDS = 0.2
_FIRST_SLICE_SECONDS, _SLICE_SECONDS = 3.0, 60.0
_CHECKPOINT_BYTES_PER_SECOND = 3e6
"""Training waits while a checkpoint goes to the disk and back, so a large one is taken less often."""
_TRIES_PER_SLICE = 2
GRACE_SECONDS = 30.0
"""How long after its time limit a sweep still waits for the last checkpoints."""


@dataclass
class _Active:
    pack: tuple[str, ...]
    work: Work
    locks: contextlib.ExitStack
    step: int
    seconds: float = 0
    lost_workers: int = 0


class Sweep:
    def __init__(
        self,
        plan: Plan,
        device: str,
        *,
        checkpoint_every: float | None = None,
        keep_weights: bool = True,
        keep_state: bool = False,
        cuda_graphs: bool = False,
    ) -> None:
        self.plan, self.store = plan, plan.store
        self._device, self._cuda_graphs = device, cuda_graphs
        self._checkpoint_every, self._keep_weights = checkpoint_every, keep_weights
        self._keep_state = keep_state
        if keep_state:
            require_continuable(list(plan.specs.values()))
        self.failures: dict[str, str] = {}
        self._active: dict[Future, _Active] = {}
        # Reads every record, so that a damaged one stops the sweep before any work.
        self._open_runs = {key for key in plan.run_ids if plan.lacking(key) != ()}
        self._waiting = deque(members for members in plan.packs if not self._open_runs.isdisjoint(members))
        self._steps = dict.fromkeys(self._open_runs, 0)
        for label in self.store.checkpoint_labels().values():
            self._steps |= {key: label["step"] for key in label["runs"] if key in self._steps}
        self._effort = {key: effort_per_step(plan.specs[key]) for key in self._open_runs}

    def run(self, workers: Workers, progress: bool = True, seconds: float = math.inf) -> None:
        """Failed runs end up in `failures`. After Ctrl-C, whatever has arrived is stored first.

        After `seconds`, running stacks are checkpointed and no others start.
        """
        self._deadline = time.monotonic() + seconds
        total = sum(self._effort[key] * (self._all_steps(key) - step) for key, step in self._steps.items())
        style = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        with (
            # Ctrl-C must never land between receiving a result and storing it.
            deferred_interrupt() as interrupted,
            progress_bar(total, progress, bar_format=style, smoothing=0) as self._bar,
        ):
            self._workers = workers
            try:
                while self._goes_on() and not interrupted.is_set():
                    self._start_waiting()
                    self._collect(interrupted)
            finally:
                for active in self._active.values():
                    active.locks.close()
        if interrupted.is_set():
            raise KeyboardInterrupt
        self._remove_spent_checkpoints()

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _goes_on(self) -> bool:
        if self._active:
            return self._seconds_left() > -GRACE_SECONDS
        return bool(self._waiting) and self._seconds_left() > 0

    def _all_steps(self, key: str) -> int:
        return self.plan.specs[key].protocol.steps

    def _start_waiting(self) -> None:
        capacity, taken_elsewhere = self._workers.capacity(), []
        while self._waiting and len(self._active) < capacity and self._seconds_left() > 0:
            members = self._waiting.popleft()
            if not self._start(members):
                taken_elsewhere.append(members)
        self._waiting.extend(taken_elsewhere)

    def _start(self, members: tuple[str, ...]) -> bool:
        """False if another sweep holds some of these runs."""
        wanted = [key for key in members if key not in self.failures]
        if (work := self.plan.next_work(wanted)) is None:
            self._close_runs(members)
            return True
        if (locks := self.store.claim(work.run_ids)) is None:
            return False
        with locks:
            if self.plan.next_work(wanted) != work:
                return False
            if reason := self._why_unmeasurable(work):
                self._fail(work.run_ids[0], reason)
                self._waiting.appendleft(members)
                return True
            for key in work.run_ids:
                if (trace := self.plan.specs[key].trace) and not self.store.trace(key):
                    self.store.save_trace(key, trace)
            if not work.is_trained and work.checkpoint_step is None:
                # Fixes the stack's members, in case the sweep dies between storing one result and the next.
                self.store.save_checkpoint(work.stack_id, archive.pack(None, work.label | {"step": 0}))
            self._submit(_Active(members, work, locks.pop_all(), work.checkpoint_step or 0))
        return True

    def _why_unmeasurable(self, work: Work) -> str | None:
        (key, *_) = work.run_ids
        for measurement in work.measurements if work.is_trained else ():
            if measurement.watches_training or not self.store.has_weights(key):
                needs = "is taken during training" if measurement.watches_training else "needs its weights"
                remedy = f"delete runs/{key}.json to train it again"
                return f"the run is stored without {measurement.name}, which {needs}; {remedy}"
        return None

    def _submit(self, active: _Active) -> None:
        work = active.work
        try:
            _, shorter = (0, ()) if work.is_trained or active.step else self.plan.starts(work)
            checkpoint = None if work.is_trained else self.store.checkpoint(work.stack_id)
            job = Job(
                specs=tuple(self.plan.specs[key] for key in work.run_ids),
                measurements=work.measurements,
                device=self._device,
                cuda_graphs=self._cuda_graphs,
                label=work.label,
                checkpoint=checkpoint,
                seconds=min(
                    self._slice_seconds(active.seconds, len(checkpoint or b"")), self._seconds_left()
                ),
                starts=tuple(map(self.store.state, shorter)),
                keeps_state=self._keep_state,
                weights=self.store.weights(work.run_ids[0]) if work.is_trained else None,
            )
            self._active[self._workers.submit(job)] = active
        except BaseException:
            active.locks.close()
            raise

    def _slice_seconds(self, seconds_trained: float, checkpoint_bytes: int) -> float:
        # Short slices at first, for an early estimate of the time left.
        growing = max(_FIRST_SLICE_SECONDS, 3 * seconds_trained)
        if self._checkpoint_every is not None:
            return min(growing, self._checkpoint_every)
        return max(min(growing, _SLICE_SECONDS), checkpoint_bytes / _CHECKPOINT_BYTES_PER_SECOND)

    def _collect(self, interrupted: threading.Event) -> None:
        if not self._active:
            time.sleep(_POLL_SECONDS if self._waiting else 0)
            return
        concurrent.futures.wait(self._active, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        while future := next((each for each in self._active if each.done()), None):
            active = self._active[future]
            result = self._result(future, active, interrupted)
            goes_on = self._store_result(active, result)
            del self._active[future]
            if goes_on and not interrupted.is_set() and self._seconds_left() > 0:
                self._submit(active)
            else:
                active.locks.close()
                self._waiting.appendleft(active.pack)
        self._bar.refresh()

    def _result(self, future: Future, active: _Active, interrupted: threading.Event) -> Any:
        """None if the slice should be tried again."""
        try:
            return future.result()
        except Exception as error:
            active.lost_workers += 1
            if active.lost_workers < _TRIES_PER_SLICE or interrupted.is_set():
                return None
            return f"{error}\nthe worker process died ({type(error).__name__}), perhaps out of memory"

    def _store_result(self, active: _Active, result: Paused | list[Outcome] | str | None) -> bool:
        """True if the stack has further to go."""
        work = active.work
        if isinstance(result, Paused):
            self.store.save_checkpoint(work.stack_id, result.checkpoint)
            active.step, active.seconds, active.lost_workers = result.step, result.seconds, 0
            for key in work.run_ids:
                self._advance(key, result.step)
        elif isinstance(result, str):
            for key in work.run_ids:
                self._fail(key, result)
            if not work.is_trained and active.step == 0:
                self.store.remove_checkpoint(work.stack_id)
        elif result is not None:
            for key, outcome in zip(work.run_ids, result, strict=True):
                self._store_outcome(key, outcome)
            if not work.is_trained:
                self.store.remove_checkpoint(work.stack_id)
        return result is None or isinstance(result, Paused)

    def _store_outcome(self, key: str, outcome: Outcome) -> None:
        if outcome.record is None:
            self.store.save_measurements(self.store.record(key), outcome.measurements)
        elif self.store.is_finished(key):
            return
        else:
            assert outcome.weights is not None
            # After a failed measurement the weights are the only way to take it later.
            if self._keep_weights or outcome.error:
                self.store.save_weights(key, outcome.weights)
            if outcome.state:
                self.store.save_state(key, outcome.state)
            experiment = self.plan.experiment
            labels = {"run_id": key, "first_study": experiment.study, "first_scale": experiment.scale}
            self.store.save_record(labels | outcome.record | {"measurements": outcome.measurements})
        self.store.clear_failure(key)
        if outcome.error:
            self._fail(key, outcome.error)
        self._close_runs((key,))

    def _fail(self, key: str, error: str) -> None:
        self.failures[key] = error
        self.store.save_failure(key, storable(self.plan.specs[key].settings), error)

    def _advance(self, key: str, step: int) -> None:
        if key in self._steps:
            self._bar.update(self._effort[key] * (step - self._steps[key]))
            self._steps[key] = step

    def _close_runs(self, keys: tuple[str, ...]) -> None:
        for key in keys:
            self._advance(key, self._all_steps(key))
            self._open_runs.discard(key)
        total = len(self.plan.run_ids)
        failed = f", {len(self.failures)} failed" * bool(self.failures)
        self._bar.set_postfix_str(f"{total - len(self._open_runs)}/{total} runs{failed}", refresh=False)

    def _remove_spent_checkpoints(self) -> None:
        for stack_id, label in self.store.checkpoint_labels().items():
            if all(map(self.store.is_finished, label["runs"])) and (locks := self.store.claim(label["runs"])):
                with locks:
                    self.store.remove_checkpoint(stack_id)
