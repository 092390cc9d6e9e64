"""Whether BGF's lead is left once its rivals have had as many tuning trials."""

from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab.analysis.statistics import mean_of, ranking
from bgflab.plots.style import METHODS, cell_label
from bgflab.plots.tuning import scores_by_rate, scores_by_setting
from bgflab.reports.base import Report
from bgflab.reports.cells import CELL, LAST, gains
from bgflab.reports.verdicts import Claim, Verdicts
from bgflab.studies.fair_tuning import CELLS, FIRST_TUNING_SEED, KNOBS, STUDY
from bgflab.studies.selection import winners
from bgflab.studies.stored import StoredRuns

_METHOD = ["panel", "optimizer"]
_FILTER = {"balance": "balance β", "window": "window"}


class FairTuning(Report):
    _NAME = "fair_tuning"
    _FIGURES = ("rate_plot", "filter_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(STUDY, scale, self._store)

    @cached_property
    def _table(self) -> pd.DataFrame:
        """In the study's order, with what tuning `chose` for each run's cell and optimizer."""
        order = pd.DataFrame(
            [(*cell, cell_label(*cell), optimizer) for cell in CELLS for optimizer in KNOBS],
            columns=[*CELL, *_METHOD],
        )
        table = order.merge(self._runs.trials)
        best = winners(table[table["seed"] >= FIRST_TUNING_SEED], _METHOD)
        table = table.merge(best[_METHOD].assign(chose=best["settings"]))
        return table.assign(accuracy=table[LAST])

    @property
    def _tuned(self) -> pd.DataFrame:
        return self._table[self._table["seed"] >= FIRST_TUNING_SEED]

    def _fresh(self, varied: str | None = None) -> pd.DataFrame:
        """The runs on fresh seeds that have the chosen settings, but for any value of `varied`."""
        table = self._table[self._table["seed"] < FIRST_TUNING_SEED]
        fixed = _FILTER.keys() - {varied}
        pairs = zip(table["settings"], table["chose"], strict=True)
        return table[[all(own.get(name) == chose.get(name) for name in fixed) for own, chose in pairs]]

    def rate_plot(self) -> Figure:
        table = self._tuned
        knobs = [KNOBS[optimizer] for optimizer in table["optimizer"]]
        is_high = [
            own[name] == values[-1] for own, (name, values) in zip(table["settings"], knobs, strict=True)
        ]
        title = f"The tuning trials at {self._scale} scale: length {table['test_length'].iloc[0]}, last step"
        return scores_by_rate(table.assign(is_high=is_high), title)

    def result_table(self) -> pd.DataFrame:
        """What tuning chose, and what that scores on fresh seeds. Gains are paired by seed, in points."""
        fresh, rows = self._fresh(), {}
        for (panel, optimizer), runs in fresh.groupby(_METHOD, sort=False):
            chose, knob = runs["chose"].iloc[0], KNOBS[str(optimizer)][0]
            rates = self._tuned.loc[self._tuned["panel"] == panel, "lr"]
            points = 100 * gains(fresh[fresh["panel"] == panel], LAST, ["seed"], over=str(optimizer))
            rows[panel, METHODS[str(optimizer)][0]] = {
                "rate": f"{chose['lr']:g}" + " (an end)" * (chose["lr"] in (rates.min(), rates.max())),
                "setting": f"{knob} {chose[knob]:g}",
                "fitted": runs["fitted"].sum(),
                "solved": f"{runs['solved'].sum()} of {len(runs)}",
                "accuracy": f"{runs[LAST].mean():.0%}",
                "BGF's gain": "" if optimizer == "bgf" else f"{mean_of(points):+.1f}",
                "BGF is": "" if optimizer == "bgf" else ranking(points),
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def filter_plot(self) -> Figure:
        tables = {}
        for name, label in _FILTER.items():
            runs = self._fresh(name).query("optimizer == 'bgf'")
            tables[label] = runs.assign(value=runs[name])
        title = f"Tuned BGF at {self._scale} scale with one setting changed, on fresh seeds"
        return scores_by_setting(tables, title)

    def verdicts(self) -> Verdicts:
        fresh, paper, claims = self._fresh(), self._paper("table1_best_test_accuracy"), []
        paper = fresh[[*CELL, "panel"]].drop_duplicates().merge(paper)
        for panel, theirs in zip(paper["panel"], 100 * (paper["bgf"] - paper["adam"]), strict=True):
            gain = mean_of(100 * gains(fresh[fresh["panel"] == panel], LAST, ["seed"]))
            text, ours = f"BGF beats Adam on {panel}", f"{gain:+.1f} points over {gain.units} seeds"
            claims.append(Claim(text, f"{theirs:+.1f} points (Table 1)", ours, gain, claimed=theirs))
        for rival in ("adam", "add", "adamw"):
            gain = mean_of(100 * gains(fresh, LAST, ["panel", "seed"], over=rival).groupby("seed").mean())
            text = f"Over these cells, BGF beats an equally tuned {METHODS[rival][0]}"
            claims.append(Claim(text, "Not tested", f"{gain:+.1f} points over {gain.units} seeds", gain))
        return Verdicts(self._scale, claims)
