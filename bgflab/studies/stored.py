"""A study's runs as a store holds them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from torch import nn

from bgflab import runs
from bgflab.runs.measurement import Measurement
from bgflab.runs.store import Store
from bgflab.runs.tables import StorePath, load_runs
from bgflab.studies.api import in_store
from bgflab.studies.selection import Levels, with_blind, with_settings
from bgflab.studies.study import Study, filtered
from bgflab.tasks.levels import pass_mark
from bgflab.training.spec import RunSpec

_SMOOTHED_OVER = 5


def judged(records: pd.DataFrame, history: pd.DataFrame, specs: Mapping[str, RunSpec]) -> pd.DataFrame:
    """With `blind`, `train_blind`, `fitted` and `solved`. A run that diverged counts as guessing blindly."""
    table = with_blind(records, specs)
    for column in ("final_test_accuracy", "best_test_accuracy"):
        table[column] = table[column].fillna(table["blind"])
    table["final_train_accuracy"] = table["final_train_accuracy"].fillna(table["train_blind"])
    # The last step alone would call a run unfitted that fitted and then had a loss spike.
    smoothed = history.groupby("run_id")["train_accuracy"].rolling(_SMOOTHED_OVER).mean()
    # Sudoku's earlier phases have easier questions, so their peak says nothing.
    peak = table["run_id"].map(smoothed.groupby("run_id").max()).where(table["task"] != "sudoku")
    table["fitted"] = np.fmax(table["final_train_accuracy"], peak) >= pass_mark(table["train_blind"])
    table["solved"] = table["final_test_accuracy"] >= pass_mark(table["blind"])
    return table


def with_blind_by_length(rows: pd.DataFrame, specs: Mapping[str, RunSpec]) -> pd.DataFrame:
    """Rows of runs at lengths, with the `blind` guess at each and whether it is `solved`."""
    levels = Levels()
    found = [
        levels.blind(specs[key], length) for key, length in zip(rows["run_id"], rows["length"], strict=True)
    ]
    return rows.assign(blind=found, solved=lambda table: table["accuracy"] >= pass_mark(table["blind"]))


def measured(store: StorePath, measurement: Measurement, run_ids: Sequence[str]) -> pd.DataFrame:
    """The rows that were measured with this measurement's own options, whatever else the store has."""
    rows = runs.load_measurement(store, measurement.name, run_ids)
    is_wanted = (rows["options"] == measurement.key.partition(" ")[2]) & rows.get("measured", True)
    return rows[is_wanted].drop(columns=["options", "measured"], errors="ignore")


class StoredRuns:
    """Raises a StoreError with the command that makes any missing runs.

    `models` and `part` keep only those runs. With `finished_seeds`, the first seed's runs are enough,
    and a seed that lacks any run is left out.
    """

    def __init__(
        self,
        study: Study,
        scale: str | None,
        store: StorePath,
        models: Sequence[str] = (),
        part: str | None = None,
        finished_seeds: bool = False,
    ) -> None:
        stages = list(study.stages(scale, store, part))
        specs = [spec for stage in stages for spec in stage.specs]
        experiment = filtered(replace(stages[0], specs=specs), models=models)
        self.store, self.scale, self.measurements = store, experiment.scale, experiment.measurements
        only = f" --model {','.join(models)}" if models else ""
        self._sweep = f"bgflab sweep {shlex.quote(study.file or study.name)} --scale {self.scale}{only}"
        self.command = f"{self._sweep} --store {shlex.quote(str(store))}"
        plan = in_store(experiment, Store(store))
        self._specs = plan.specs
        missing = [key for key in plan.run_ids if plan.status(key) != "done"]
        unfinished = {plan.specs[key].protocol.seed for key in missing}
        self.run_ids = [key for key in plan.run_ids if plan.specs[key].protocol.seed not in unfinished]
        self._left_out = len(plan.run_ids) - len(self.run_ids)
        # Later seeds may have only some of the cells, so the first is always needed.
        if missing and (not finished_seeds or experiment.specs[0].protocol.seed in unfinished):
            count = f"{len(missing)} of {len(plan.run_ids)}"
            raise runs.StoreError(f"{store} lacks {count} runs; make them with: {self.command}")

    @cached_property
    def history(self) -> pd.DataFrame:
        return runs.load_history(self.store, self.run_ids)

    @cached_property
    def records(self) -> pd.DataFrame:
        """The rows of `runs.load`."""
        return load_runs(self.store, self.run_ids)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `records`, `judged`, with each task's `level`."""
        levels = {key: spec.task.level for key, spec in self._specs.items()}
        return judged(
            self.records.assign(level=self.records["run_id"].map(levels)), self.history, self._specs
        )

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The `table`, `with_settings`."""
        return with_settings(self.table, self._specs)

    def labelled(self, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """`rows`, with these columns of their runs."""
        return self.table[["run_id", *columns]].merge(rows)

    def model(self, run_id: str) -> nn.Module:
        if not Store(self.store).has_weights(run_id):
            remedy = f"Make them in a new store with: {self._sweep} --store NEW"
            raise runs.StoreError(f"{self.store} keeps no weights for {self._specs[run_id]}. {remedy}")
        return runs.load_model(self.store, run_id)

    def measurement(self, name: str) -> pd.DataFrame:
        (wanted,) = (each for each in self.measurements if each.name == name)
        rows = measured(self.store, wanted, self.run_ids)
        return with_blind_by_length(rows, self._specs) if "length" in rows else rows

    def __repr__(self) -> str:
        """Seeds, sizes, cost, hardware and the command."""
        table = self.records
        hours, hardware = table["wall_time"].sum() / 3600, "; ".join(sorted(set(table["hardware"])))
        lines = [f"{len(table)} runs at {self.scale} scale: {hours:.1f} hours of training on {hardware}"]
        for (width, batch, steps), group in table.groupby(["hidden_size", "batch_size", "steps"]):
            seeds = group["seed"].nunique()
            sizes = f"width {width}, batch {batch}, {steps:,} steps, {seeds} seed{'s' * (seeds > 1)}"
            lines.append(f"  {sizes}: {', '.join(sorted(set(group['model'])))}")
        if diverged := table["diverged"].sum():
            score = "0" if "board_size" in table else "guessing"
            lines.append(f"  {diverged} diverged, and count as {score} at the last step")
        if self._left_out:
            lines.append(f"  {self._left_out} more runs are left out, since their seeds are not finished")
        return "\n".join([*lines, f"Made by: {self.command}"])
