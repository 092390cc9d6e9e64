"""Training on Sudoku, directly and through a store."""

import math
import shutil

import pandas as pd
import pytest
import torch
from helpers import ON_CPU, ROOT, results_in, sweep_here, weights_of

import bgflab
from bgflab import optim, runs, sudoku
from bgflab.analysis import measurements_from
from bgflab.runs import archive
from bgflab.runs.grid import describe, describe_grid
from bgflab.runs.plan import Experiment, Plan
from bgflab.runs.store import Store
from bgflab.sudoku.generation import generate
from bgflab.sudoku.language import FINAL_ANSWER, TOKENS
from bgflab.sudoku.spec import Curriculum
from bgflab.sudoku.task import Sudoku
from bgflab.sudoku.trainer import CurriculumTrainer
from bgflab.training.randomness import Stream, generator

CPU = torch.device("cpu")
TINY = {
    "task": "sudoku",
    "optimizer": "adam",
    "board_size": 4,
    "hidden_size": 48,
    "num_layers": 1,
    "feed_forward": 16,
    "batch_size": 8,
    "test_examples": 24,
    "eval_every": 2,
    "full_house_steps": 3,
    "can_contain_steps": 3,
    "hidden_single_steps": 3,
}
STORED = TINY | {"hidden_size": 6, "synaptic_strength": 1, "share_digits": True, "separate_board": True}
SPLITS = ["few_digits", "digits_and_rows", "nothing"]


def assert_same_run(first, second):
    pd.testing.assert_frame_equal(first.history, second.history)
    assert torch.equal(weights_of(first.model), weights_of(second.model))
    assert first.summary | {"wall_time": 0} == second.summary | {"wall_time": 0}


def test_the_defaults_are_the_papers_schedule():
    protocol = Curriculum()
    evaluated = [step for step in range(1, 50_001) if protocol.is_evaluated(2, step)]
    assert evaluated == [*range(50, 1000, 50), *range(1000, 50_001, 250)]
    assert (protocol.steps, protocol.phase_steps, protocol.batch_size) == (
        120_000,
        [40_000, 30_000, 50_000],
        192,
    )


@pytest.mark.parametrize("kernels", ["1", "0"])
@pytest.mark.parametrize(("text_loss", "short_labels"), [("mean", "first"), ("sum", "padded")])
def test_it_equals_a_plain_loop_with_the_public_optimizers(kernels, text_loss, short_labels, monkeypatch):
    monkeypatch.setenv("BGFLAB_COMPILE", kernels)
    settings = TINY | {"optimizer": "bgf", "window": 2, "lr": 0.01, "lr_decay": 0.5, "synaptic_strength": 3}
    spec = describe(**settings | {"text_loss": text_loss, "short_labels": short_labels})
    trainer, model = CurriculumTrainer([spec], CPU), spec.build_model()
    synapses = {}
    for phase in range(3):
        inner = optim.BGF(model.parameters(), lr=0.01 * 0.5**phase, window=2)
        optimizer = optim.SynapticIntelligence(inner, strength=3)
        optimizer._own_state = synapses
        for step in range(3 * phase, 3 * phase + 3):
            inputs, targets, _ = (part[0] for part in trainer.next_batch())
            optimizer.zero_grad()
            source = generator(0, Stream.DROPOUT, step, 0)
            logits = model.logits(
                inputs, model.draw_labels(inputs, source), model.draw_padding(inputs, source)
            )
            losses = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="none")
            getattr(losses, text_loss)(dim=1).mean().backward()
            optimizer.step()
            trainer.advance()
        optimizer.end_task()
    (run,) = trainer.results()
    assert (weights_of(run.model) - weights_of(model)).abs().quantile(0.99) < 1e-5


def test_branches_share_two_phases_and_equal_runs_trained_alone():
    settings = TINY | {"synaptic_strength": 1} | ON_CPU
    trainer = CurriculumTrainer(describe_grid(**TINY, synaptic_strength=1, held_out=SPLITS), CPU)
    steps = []
    while not trainer.is_done:
        trainer.advance()
        steps.append(trainer.step)
    assert (len(steps), steps[-1], steps) == (3 + 3 + 3 * 3, 9, sorted(steps))
    for split, branch in zip(SPLITS, trainer.results(), strict=True):
        assert_same_run(branch, bgflab.train(**settings, held_out=split))


@pytest.mark.parametrize(
    "settings", [{"optimizer": "bgf", "window": 2}, {"optimizer": torch.optim.RMSprop, "lr": 0.01}]
)
def test_resuming_after_every_step_changes_nothing(settings):
    specs = describe_grid(**TINY | settings, synaptic_strength=1, lr_decay=0.5, held_out=SPLITS[:2])
    whole, resumed = CurriculumTrainer(specs, CPU), CurriculumTrainer(specs, CPU)
    while not whole.is_done:
        whole.advance()
        state, resumed = archive.pack(resumed.state_dict()), CurriculumTrainer(specs, CPU)
        resumed.load_state_dict(archive.unpack(state))
        resumed.advance()
    for pair in zip(whole.results(), resumed.results(), strict=True):
        assert_same_run(*pair)


def scores_with_a_slip_on_rows(place):
    trainer = CurriculumTrainer([describe(**TINY | {"test_examples": 200})], CPU)

    def best_words(inputs, labels):
        skill = "can_contain" if inputs[0, 17] == TOKENS["digit"] else list(TOKENS)[inputs[0, 17]]
        words = torch.from_numpy(Sudoku(4, skill).answer(inputs.numpy()))
        if skill == "hidden_single":
            words[inputs[:, 24] == TOKENS["row"], place] = TOKENS["blank"]
        return words

    trainer.stack.best_words = best_words
    return trainer._exams.scores(2)


@pytest.mark.parametrize("place", [0, 1, 10, FINAL_ANSWER - 1])
def test_scores_of_a_model_that_fails_only_on_rows_and_only_in_its_reasoning(place):
    scores = scores_with_a_slip_on_rows(place)
    assert scores.pop("test_prompted_accuracy") == (scores["test_accuracy"] if place else 1)
    for name, part in (("test_walk_accuracy", 1), ("test_check_accuracy", 10)):
        assert scores.pop(name) == (scores["test_accuracy"] if place == part else 1)
    assert 0.4 < scores.pop("test_accuracy") < 0.6
    assert {name for name, value in scores.items() if value != 1} == {
        "new_house_accuracy",
        "new_both_accuracy",
    }
    assert scores["new_house_accuracy"] == scores["new_both_accuracy"] == 0


def test_whole_texts_and_final_answers_are_scored_as_the_model_writes_them():
    trainer = CurriculumTrainer(
        [describe(**TINY | {"lr": 0.01, "full_house_steps": 99, "eval_every": 99})], CPU
    )
    for _ in range(60):
        trainer.advance()
    exams, exam = trainer._exams, trainer._exams._by_phase[0]
    written, marks = (
        generate(trainer.stack.model, exam.inputs, exam.labels) == exam.answers,
        exams._marks(exam),
    )
    assert not torch.equal(written, marks)
    assert torch.equal(written.cummin(dim=1).values, marks.cummin(dim=1).values)
    assert exams._answer_accuracy(exam, marks) == written[:, FINAL_ANSWER].double().mean()


@pytest.mark.parametrize("optimizer", ["adamw", "bgf_ema", "add", "sam", "lpf_sgd"])
def test_other_optimizers_train_with_synaptic_intelligence(optimizer):
    run = bgflab.train(**TINY | {"optimizer": optimizer, "lr": 0.01}, synaptic_strength=0.1, **ON_CPU)
    assert run.history["step"].tolist() == [2, 3, 5, 6, 7, 8, 9]
    assert run.history["train_loss"].iloc[1] < run.history["train_loss"].iloc[0]
    assert run.history["test_accuracy"].isna().tolist() == [True] * 4 + [False] * 3


def test_a_diverged_trunk_ends_all_its_runs():
    with pytest.warns(RuntimeWarning, match="diverged at step 2"):
        found = bgflab.train_many(**TINY, lr=1e30, held_out=SPLITS, **ON_CPU)
    assert [(run.diverged_at, math.isnan(run.final_train_accuracy)) for run in found] == [(2, True)] * 3


def test_a_diverged_branch_leaves_the_others_alone():
    trainer = CurriculumTrainer(describe_grid(**TINY, held_out=SPLITS), CPU)
    for step in range(15):
        if step == 7:
            trainer.stack.model.readout.bias.data[0] = math.nan
        if not trainer.is_done:
            trainer.advance()
    first, second, _ = trainer.results()
    assert first.diverged_at == 8
    assert_same_run(second, bgflab.train(**TINY, held_out=SPLITS[1], **ON_CPU))


def test_a_wrapper_that_would_never_see_a_task_end_is_refused():
    def wrapped(parameters):
        return optim.BGFWrapper(optim.SynapticIntelligence(torch.optim.Adam(parameters)))

    with pytest.raises(ValueError, match="set synaptic_strength"):
        bgflab.train(**TINY | {"optimizer": wrapped}, **ON_CPU)


def test_a_store_holds_sudoku_beside_other_runs(tmp_path):
    specs = describe_grid(**TINY, held_out=SPLITS) + describe_grid(task="PC", steps=4, hidden_size=8)
    for name, seconds in (("whole", 60), ("sliced", 0)):
        jobs, failures = sweep_here(Plan(Experiment(specs), Store(tmp_path / name)), checkpoint_every=seconds)
        assert (failures, len(jobs) == 2) == ({}, name == "whole")
    store = tmp_path / "whole"
    assert results_in(store) == results_in(tmp_path / "sliced")

    table = runs.load(store).set_index("task")
    assert table["train_length"].isna().tolist() == [False, True, True, True]
    run = table.query("held_out == 'few_digits'").iloc[0]
    history = runs.load_history(store).groupby("run_id")["full_house_accuracy"].count()
    assert sorted(history) == [0, 7, 7, 7]
    direct = bgflab.train(**TINY, held_out="Few digits", **ON_CPU)
    assert (runs.load_history(store, run["run_id"]).dtypes[1:] == direct.history.dtypes).all()
    assert describe(**direct.settings) == describe(**TINY, held_out="few_digits")
    model = runs.load_model(store, run["run_id"])
    assert torch.equal(weights_of(model), weights_of(direct.model))
    assert sudoku.ask(model, sudoku.sample(board_size=4)[0]).text.startswith("<sos> hidden_single")


def test_a_format_1_store_opens_and_its_checkpoint_resumes(tmp_path):
    store = shutil.copytree(ROOT / "tests" / "data" / "format_1" / "sudoku", tmp_path / "store")
    (finished,) = runs.load(store)["run_id"]
    specs = describe_grid(**STORED, lr=5e-4, seed=[0, 1])
    old, new = (Plan(Experiment(specs), Store(path)) for path in (store, tmp_path / "fresh"))
    assert finished == old.run_ids[0]
    assert old.next_work(old.run_ids[1:]).checkpoint_step == 7
    sweep_here(old), sweep_here(new)
    for key in old.run_ids:
        first, second = (weights_of(runs.load_model(plan.store.root, key)) for plan in (old, new))
        assert (first - second).abs().quantile(0.99) < 1e-5
    resumed = runs.load_history(store, old.run_ids[1]).query("step > 6")
    assert resumed["new_both_accuracy"].notna().all()
    assert resumed["test_prompted_accuracy"].isna().tolist() == [True, False, False]


@pytest.mark.gpu
@pytest.mark.parametrize("separate_board", [False, True])
def test_cuda_agrees_with_the_cpu(separate_board):
    settings = TINY | {"separate_board": separate_board, "synaptic_strength": 1, "progress": False}
    first, second = (bgflab.train(**settings, device=device) for device in ("cuda", "cpu"))
    assert first.history["train_loss"].tolist() == pytest.approx(
        second.history["train_loss"].tolist(), rel=1e-2
    )
    assert sudoku.ask(first.model, sudoku.sample(board_size=4)[0]).text.startswith("<sos>")


def test_the_command_line_trains_and_sweeps(cli, tmp_path):
    flags = [part for name, value in TINY.items() for part in (f"--{name.replace('_', '-')}", value)]
    assert "right texts, held out, last step" in cli("train", *flags)
    file = tmp_path / "both.toml"
    grid = "\n".join(f"{name} = {value!r}" for name, value in TINY.items())
    grids = f"[[grid]]\n{grid}\nheld_out = ['none', 'few_digits']\n[[grid]]\ntask = 'PC'"
    file.write_text(f"steps = 4\nlr_decay = 0.5\n{grids}")
    printed = cli("sweep", file, "--task", "Sudoku", "--dry-run", "--store", tmp_path / "store")
    assert "2 runs" in printed
    assert "1 stacks to train" in printed


def test_an_optimizers_own_setting_of_the_same_name_stays_apart():
    spec = describe(
        **TINY | {"optimizer": torch.optim.Adagrad}, lr=0.1, lr_decay=0.5, optimizer_lr_decay=0.25
    )
    assert (spec.settings["lr_decay"], spec.settings["optimizer_lr_decay"]) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 5}, "steps is the sum of full_house_steps, .* here 9"),
        ({"train_length": 5}, "train_length is not a setting of sudoku"),
        ({"model": "rnn"}, "the model for sudoku is 'sudoku_transformer', got 'rnn'"),
        ({"task": ["sudoku", "PC"]}, "needs a grid apart"),
        ({"board_size": 9}, "board_size must be 4 or 6, got 9"),
        ({"hidden_size": 64, "num_heads": 4}, r"hidden_size \(64\) must be a multiple of 3"),
        ({"position_labels": 29}, r"position_labels \(29\) is less than the 30 tokens"),
        ({"held_out": "rows"}, "held_out should be 'nothing', 'few_digits'"),
        ({"heldout": None}, "did you mean 'held_out'"),
        ({"optimizer": "swad"}, "cannot follow a curriculum"),
        ({"optimizer": torch.optim.SGD, "lr_decay": 0.5}, "lr_decay needs a learning rate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        describe_grid(**TINY | settings)


def test_what_needs_lengths_is_refused():
    spec = describe(**TINY)
    with pytest.raises(ValueError, match="sharpness cannot be taken on sudoku"):
        Experiment([spec], measurements_from("sharpness"))
    with pytest.raises(ValueError, match="has no lengths"):
        bgflab.evaluate(spec.build_model(), 10)
    with pytest.raises(ValueError, match=r"use bgflab.train\('sudoku'\)"):
        bgflab.tasks.get("Sudoku")
