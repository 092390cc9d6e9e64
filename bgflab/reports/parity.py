"""Whether the networks that solve Missing Duplicate look the bit up, or only count."""

from functools import cached_property

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from bgflab import tasks
from bgflab.analysis.automata import Automaton, extract, hidden_states
from bgflab.analysis.statistics import mean_of, share_of
from bgflab.models.recurrent import RNN
from bgflab.plots.automata import automaton_figure
from bgflab.plots.grids import curve_grid
from bgflab.plots.style import METHODS, MODELS
from bgflab.reports.base import Report
from bgflab.reports.cells import LAST, TRAIN, gains, in_paper_order
from bgflab.reports.verdicts import Claim, Verdicts, counted
from bgflab.studies.parity_shortcut import STUDY, WITH_SHORTCUT, WITHOUT
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import PASS_MARK
from bgflab.tasks.strings import HIDDEN

_STRINGS = 500


def _random_strings(count: int, length: int) -> Tensor:
    """Bits, one of them hidden. Long ones are all but never a doubled word."""
    source = torch.Generator().manual_seed(0)
    strings = torch.randint(2, (count, length), generator=source)
    return strings.scatter(1, torch.randint(length, (count, 1), generator=source), HIDDEN)


def _automaton(model: RNN) -> Automaton:
    continuations = torch.randint(2, (64, 40), generator=torch.Generator().manual_seed(1))
    return extract(model, HIDDEN + 1, continuations)


@torch.no_grad()
def _agreement(model: torch.nn.Module, length: int) -> dict[str, float]:
    """The shares of random strings on which the network answers as each rule does."""
    strings = _random_strings(_STRINGS, length)
    across = ((strings == HIDDEN).int().argmax(dim=1, keepdim=True) + length // 2) % length
    rules = {"as the parity": (strings == 1).sum(dim=1) % 2, "as the twin": strings.gather(1, across)[:, 0]}
    found = {}
    if isinstance(model, RNN):
        automaton = _automaton(model)
        rules["as its automaton"], found["states"] = automaton.answer(strings), len(automaton.answers)
    said = model(strings).argmax(dim=-1)[:, 0]
    return {name: (said == answers).double().mean().item() for name, answers in rules.items()} | found


class ParityShortcut(Report):
    _NAME = "parity_shortcut"
    _FIGURES = ("automaton_plot", "doubled_word_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(STUDY, scale, self._store)

    def _on(self, task: str) -> pd.DataFrame:
        return in_paper_order(self._runs.table[self._runs.table["task"] == task])

    @cached_property
    def _answers(self) -> pd.DataFrame:
        """The runs on Missing Duplicate that solve it, and the RNNs in any case."""
        table = self._on(WITH_SHORTCUT).query("not diverged and (solved or model == 'rnn')")
        pairs = zip(table["run_id"], table["test_length"], strict=True)
        found = [_agreement(self._runs.model(key), length) for key, length in pairs]
        return table.join(pd.DataFrame(found, index=table.index))

    def parity_table(self) -> pd.DataFrame:
        """Per run, its test accuracy, and how it answers on strings that are no doubled word, in percent."""
        table = self._answers.rename(columns={LAST: "accuracy"}).set_index(["model", "optimizer", "seed"])
        shares = table[["accuracy", "as the parity", "as the twin", "as its automaton"]]
        return (100 * shares).assign(states=table["states"]).round().astype("Int64")

    def automaton_plot(self) -> Figure:
        """Of the most accurate RNN under BGF; among equals, the one with the fewest states."""
        rnns = self._answers.query("model == 'rnn'")
        run = rnns.sort_values(["optimizer", LAST, "states"], ascending=[False, False, True]).iloc[0]
        model, strings = self._runs.model(run["run_id"]), _random_strings(20, run["test_length"])
        assert isinstance(model, RNN)
        automaton, hidden = _automaton(model), hidden_states(model, strings).flatten(end_dim=1)
        title = (
            f"An RNN trained with {METHODS[run['optimizer']][0]} at {self._scale} scale, "
            f"as it reads {len(strings)} random strings of length {run['test_length']}"
        )
        states, symbols = automaton.states(strings).flatten(), tasks.get(WITH_SHORTCUT).symbols
        return automaton_figure(automaton, symbols, hidden.numpy(), states.numpy(), title)

    def doubled_word_plot(self) -> Figure:
        columns = [
            "run_id",
            "model",
            "optimizer",
            "blind",
            "train_blind",
            "fitted",
            "train_length",
            "test_length",
        ]
        curves = self._on(WITHOUT)[columns].merge(self._runs.history)
        title = f"Doubled Word at {self._scale} scale, one line per seed"
        return curve_grid(curves.assign(panel=curves["model"].map(MODELS)), title)

    def doubled_word_table(self) -> pd.DataFrame:
        """Beside Missing Duplicate: mean accuracy in percent, on the training and test lengths."""
        parts = {}
        for task in (WITH_SHORTCUT, WITHOUT):
            groups = self._on(task).groupby(["model", "optimizer"], sort=False)
            means = (
                (100 * groups[[TRAIN, LAST]].mean()).round().astype(int).set_axis(["trained", "test"], axis=1)
            )
            parts[task] = means.assign(
                solved=groups["solved"].agg(lambda flags: f"{flags.sum()} of {len(flags)}")
            )
        return pd.concat(parts, axis=1)

    def verdicts(self) -> Verdicts:
        solvers = self._answers.query("model == 'rnn' and solved")
        looks_up = share_of(solvers["as the twin"] >= PASS_MARK)
        table = self._on(WITHOUT)
        solves = share_of(table.query("optimizer == 'bgf'")["solved"])
        gain = mean_of(100 * gains(table, LAST, ["model", "seed"]).groupby("seed").mean())
        claims = [
            Claim(
                "An RNN that solves Missing Duplicate has climbed the Chomsky hierarchy",
                "Inferred from its accuracy",
                f"Of those that solve it, {counted(looks_up)} answer as the twin",
                looks_up,
                null=0.5,
                claimed=1,
            ),
            Claim(
                "Under BGF, most recurrent models solve Doubled Word too",
                "Not tested",
                counted(solves, "runs"),
                solves,
                null=0.5,
            ),
            Claim("BGF beats Adam there", "Not tested", f"{gain:+.1f} points over {gain.units} seeds", gain),
        ]
        return Verdicts(self._scale, claims)
