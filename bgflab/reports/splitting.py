"""Fitting first and generalising later, and the gradient's frequencies: Figures 3, 4 and R1 to R3."""

from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bgflab._checks import unknown
from bgflab.analysis.filters import bgf_response, momentum_response
from bgflab.analysis.phases import Phases, find_phases
from bgflab.analysis.shift import RecordedRun
from bgflab.analysis.spectra import BANDS, GradientSpectra, band_power
from bgflab.analysis.statistics import mean_of
from bgflab.plots.curves import train_and_test_curves
from bgflab.plots.spectra import filter_gains, low_power_by_step, phases_and_spectra, spectra_by_rate
from bgflab.plots.style import METHODS, cell_label
from bgflab.reports.base import Report
from bgflab.reports.cells import LAST, TRAIN
from bgflab.reports.splitting_claims import depth_claim, shift_claim, split_claim
from bgflab.reports.verdicts import Claim, Verdicts
from bgflab.studies import main_benchmark, train_test_splitting
from bgflab.studies.stored import StoredRuns

_SINGLE_RUNS = {
    "solve_equation": "LSTM on Solve Equation",
    "clearest": "LSTM on Missing Duplicate",
    "deep_lstm": "4-layer LSTM on Solve Equation",
    "composition": "Decoder on composition",
}
_SPLIT_NAMES = {"one_hop": "one hop", "trained": "trained", "held_out": "held out", "ood": "marked"}
_PERCENT = "{:.0%}".format


def _phase_columns(phases: Phases | None) -> dict[str, str]:
    return {
        "fits at step": f"{phases.fitted_at:,}" if phases else "never",
        "late gain in points": f"{100 * phases.late_gain:.0f}" if phases else "",
        "half of it by step": f"{phases.half_gained_at:,}" if phases and phases.is_split else "",
    }


def _clarity(phases: Phases | None) -> float:
    return phases.clarity if phases else -1


def _responses(frequencies: np.ndarray) -> dict[str, pd.DataFrame]:
    momenta = {f"momentum {each}": momentum_response(frequencies, each) for each in (0.9, 0.99)}
    filters = {
        METHODS["bgf"][0]: bgf_response(frequencies, 0.2, 100),
        METHODS["bgf_ema"][0]: bgf_response(frequencies, 0.2, 100, ema=0.98),
    }
    in_adam = {name: each * momenta["momentum 0.9"] for name, each in filters.items()}
    panels = {"Alone": momenta | filters, "With Adam's momentum of 0.9 after BGF": momenta | in_adam}
    return {heading: pd.DataFrame(each, index=frequencies).abs() for heading, each in panels.items()}


class TrainTestSplitting(Report):
    _NAME = "train_test_splitting"
    _FIGURES = (
        "solve_equation_plot",
        "clearest_plot",
        "control_plot",
        "cue_plot",
        "filter_plot",
        "deep_lstm_plot",
        "composition_plot",
        "decoder_plot",
    )

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(train_test_splitting.STUDY, scale, self._store)

    @cached_property
    def _parts(self) -> dict[str, StoredRuns]:
        study = train_test_splitting.STUDY
        names = study.scales[self._scale].parts
        return {name: StoredRuns(study, self._scale, self._store, part=name) for name in names}

    def _segment(self, part: str) -> int:
        (options,) = (each for each in self._parts[part].measurements if isinstance(each, GradientSpectra))
        return options.segment

    def _recorded(self, part: str) -> dict[tuple[str, int], RecordedRun]:
        """By optimizer and seed."""
        stored = self._parts[part]
        spectra, history = stored.measurement("gradient_spectra"), stored.history
        return {
            (run["optimizer"], run["seed"]): RecordedRun(
                history[history["run_id"] == run["run_id"]],
                spectra[spectra["run_id"] == run["run_id"]],
                self._segment(part),
            )
            for run in stored.table.to_dict("records")
        }

    @cached_property
    def _single(self) -> dict[str, RecordedRun]:
        """From each part, the run without BGF that splits most clearly."""
        return {
            part: max(
                (run for (name, _), run in self._recorded(part).items() if name in ("adam", "adamw")),
                key=lambda run: _clarity(run.phases),
            )
            for part in _SINGLE_RUNS
        }

    def _blinds(self, part: str) -> list[float]:
        return list(self._parts[part].table[["train_blind", "blind"]].iloc[0])

    def _single_plot(self, part: str, note: str = "") -> Figure:
        first = self._parts[part].table.iloc[0]
        sizes = f"{METHODS[first['optimizer']][0]}, width {first['hidden_size']}, {self._scale} scale"
        title = f"{_SINGLE_RUNS[part]}{note} ({sizes})"
        return phases_and_spectra(self._single[part], self._blinds(part)[1], title)

    def solve_equation_plot(self) -> Figure:
        """Figure 3."""
        return self._single_plot("solve_equation")

    def clearest_plot(self) -> Figure:
        return self._single_plot("clearest", ": the clearest split of the laptop benchmark")

    def deep_lstm_plot(self) -> Figure:
        """Figure R3."""
        return self._single_plot("deep_lstm")

    def decoder_plot(self) -> Figure:
        """Figure R2."""
        return self._single_plot("composition")

    def phase_table(self) -> pd.DataFrame:
        """The phases of the four runs that have a figure of their own."""
        rows = {_SINGLE_RUNS[part]: _phase_columns(run.phases) for part, run in self._single.items()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def band_table(self, part: str = "solve_equation") -> pd.DataFrame:
        """For one of those runs, each tensor's power in each band, in the first window and the second."""
        if part not in _SINGLE_RUNS:
            raise unknown("part", part, list(_SINGLE_RUNS))
        run, sides = self._single[part], {}
        for side, window in zip(("first window", "second window"), run.windows, strict=True):
            sides[side] = band_power(run.mean_spectra(window), run.segment, ["tensor"]).reindex(run.tensors)
        table = pd.concat(sides, axis=1).round(2)
        table["low", "rise"] = [f"{run.rise(run.low_power(each)):+.2f}" for each in run.tensors]
        return table.rename_axis(index=None, columns=["", ""])

    @cached_property
    def _benchmark(self) -> pd.DataFrame:
        stored = StoredRuns(main_benchmark.STUDY, self._scale, self._store)
        found = {key: find_phases(history) for key, history in stored.history.groupby("run_id")}
        return stored.table.assign(phases=stored.table["run_id"].map(found.get)).dropna(subset="phases")

    def benchmark_table(self) -> pd.DataFrame:
        """How many of the main benchmark's runs fit, and how many of those then split."""
        table = self._benchmark
        splits = pd.Series([each.is_split for each in table["phases"]], table.index, dtype=bool)
        counts = splits.groupby(table["optimizer"]).agg(["size", "sum"])
        return counts.set_axis(["fit", "split"], axis=1)

    def clearest_table(self, count: int = 5) -> pd.DataFrame:
        """The main benchmark's runs with the largest product of late gain and delay."""
        runs = sorted(self._benchmark.to_dict("records"), key=lambda run: -run["phases"].clarity)[:count]
        rows = [
            {"cell": cell_label(run["task"], run["model"]), "optimizer": METHODS[run["optimizer"]][0]}
            | {"seed": run["seed"], **_phase_columns(run["phases"])}
            for run in runs
        ]
        return pd.DataFrame(rows, index=range(1, len(rows) + 1))

    def control_plot(self) -> Figure:
        title = f"Every run of the {_SINGLE_RUNS['clearest']}, at {self._scale} scale"
        return low_power_by_step(self._recorded("clearest"), self._blinds("clearest")[1], title)

    def control_table(self) -> pd.DataFrame:
        rows = {
            (METHODS[optimizer][0], seed): _phase_columns(run.phases)
            | {"rise of the low band": f"{run.rise(run.low_power()):+.2f}"}
            for (optimizer, seed), run in self._recorded("clearest").items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["optimizer", "seed"])

    @cached_property
    def _cued(self) -> pd.DataFrame:
        stored = self._parts["cue"]
        rows = stored.labelled(stored.measurement("gradient_spectra"), "confound_rate", "seed")
        keys = ["confound_rate", "seed", "tensor", "frequency"]
        return rows.groupby(keys, as_index=False, sort=False)[["power"]].mean()

    def _cued_bands(self, *keys: str) -> pd.DataFrame:
        return band_power(self._cued, self._segment("cue"), ["confound_rate", *keys])

    def cue_plot(self) -> Figure:
        """Figure 4."""
        title = f"LSTM on Bucket Sort with a label cue: Adam, one line per seed, {self._scale} scale"
        return spectra_by_rate(self._cued, title)

    def cue_table(self) -> pd.DataFrame:
        """Means over seeds: each tensor's power in the low band, and accuracy at the last step."""
        power = self._cued_bands("tensor")["low"].unstack()[self._cued["tensor"].unique()].round(2)
        means = self._parts["cue"].table.groupby("confound_rate")[[TRAIN, LAST]].mean()
        accuracy = means.set_axis(["training", "test"], axis=1).map(_PERCENT)
        both = pd.concat({"power in the low band": power, "accuracy": accuracy}, axis=1)
        return both.rename_axis(index="P", columns=["", ""]).rename(index="{:g}".format)

    def filter_plot(self) -> Figure:
        looks = {"momentum 0.9": (METHODS["adam"][1], "-"), "momentum 0.99": (METHODS["adam"][1], "--")}
        looks |= {METHODS[each][0]: (METHODS[each][1], "-") for each in ("bgf", "bgf_ema")}
        title = "What each filter does to a noisy gradient (calculated, for BGF's default settings)"
        return filter_gains(_responses(np.geomspace(1e-4, 0.5, 1500)), looks, title)

    def filter_table(self) -> pd.DataFrame:
        """Each filter's gain alone: for a constant, at the edges of the bands, and at the top."""
        gains = _responses(np.array([*BANDS.values(), 0.5]))["Alone"]
        return gains.T.round(2).rename(columns="{:.2g}".format).rename_axis(columns="cycles per step")

    def composition_plot(self) -> Figure:
        """Figure R1."""
        stored = self._parts["composition"]
        title = f"{_SINGLE_RUNS['composition']} at {self._scale} scale, one seed"
        history, headings = stored.labelled(stored.history, "optimizer"), ("Training facts", "Held-out facts")
        return train_and_test_curves([history], self._blinds("composition"), title, headings)

    def composition_table(self) -> pd.DataFrame:
        """Each optimizer's phases, and its accuracy on each kind of fact at the last step."""
        stored, rows = self._parts["composition"], {}
        scores = stored.labelled(stored.measurement("accuracy_by_split"), "optimizer")
        for (optimizer, _), run in self._recorded("composition").items():
            own = scores[scores["optimizer"] == optimizer].set_index("split")["accuracy"]
            accuracies = own.rename(_SPLIT_NAMES).map(_PERCENT).to_dict()
            rows[METHODS[optimizer][0]] = _phase_columns(run.phases) | accuracies
        return pd.DataFrame.from_dict(rows, orient="index")

    def verdicts(self) -> Verdicts:
        runs, low = self._single, self._cued_bands("seed")["low"].unstack("confound_rate")
        fall = mean_of(low.iloc[:, 0] - low.iloc[:, -1])
        text = f"A cue at P = {low.columns[-1]:g} weakens the low band"
        claims = [
            split_claim("The LSTM on Solve Equation", "Figure 3a", runs["solve_equation"]),
            shift_claim("Its", "Figure 3b", runs["solve_equation"]),
            shift_claim("In the benchmark's clearest split, the", "Not shown", runs["clearest"]),
            Claim(text, "Figure 4", f"By {fall:+.2f} over {fall.units} seeds", fall),
            split_claim("The 4-layer LSTM", "Figure R3", runs["deep_lstm"]),
            depth_claim("Figure R3", runs["deep_lstm"]),
            split_claim("The decoder", "Figure R1", runs["composition"]),
            depth_claim("Figure R2", runs["composition"]),
        ]
        return Verdicts(self._scale, claims)
