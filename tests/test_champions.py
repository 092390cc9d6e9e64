"""The cellular RNN, the call-stack RNN, and the stored best seeds."""

import pandas as pd
import pytest
import torch
from helpers import ROOT

import bgflab
from bgflab import models, runs, studies, tasks
from bgflab.models.call_stack import MOVES
from bgflab.runs.grid import describe
from bgflab.studies.champions import RECIPES, SCORED_LENGTHS

BOTH = ["cellular_rnn", "call_stack_rnn"]
LISTED = pd.read_csv(ROOT / "data/champions.csv", index_col="task")
CHAMPIONS = LISTED["run_id"]


def built(name, task, **settings):
    return models.build(name, task, generator=torch.Generator().manual_seed(0), **settings).eval()


def drawn(task, length, count=4):
    return tasks.get(task).sample(count, length, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("task", tasks.names())
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cellular_rnn", {"passes": 1}),
        ("cellular_rnn", {"preload": True, "computation_steps": 1}),
        ("call_stack_rnn", {}),
    ],
)
def test_any_task_and_length_gets_its_answers_one_example_at_a_time(name, settings, task):
    model = built(name, task, **settings)
    for length in (1, 2, 7):
        batch = drawn(task, length)
        logits = model(batch.inputs)
        assert logits.shape == (*batch.targets.shape, model.task.output_size)
        torch.testing.assert_close(model(batch.inputs[2:3]), logits[2:3], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", BOTH)
def test_the_generator_alone_decides_the_weights_and_noise_is_for_training(name):
    before = torch.get_rng_state()
    first, second, inputs = built(name, "RS"), built(name, "RS"), drawn("RS", 5).inputs
    assert torch.equal(first(inputs), second(inputs))
    assert torch.equal(before, torch.get_rng_state())
    assert not torch.equal(first.train()(inputs), first(inputs))


@pytest.mark.parametrize("task", ["parity_check", "duplicate_string"])
@pytest.mark.parametrize(("preload", "settling"), [(False, 0), (True, 0), (False, 3)])
def test_the_cells_compute_what_one_cell_at_a_time_does(task, preload, settling):
    """Without dropping any that cannot reach the answer."""
    model = built("cellular_rnn", task, cell_size=6, preload=preload, settling_steps=settling)
    inputs = drawn(task, 3, 1).inputs
    tokens, zero = model.one_hot(inputs)[0].float(), torch.zeros(6)
    answers = model.task.output_length(3)
    row = list(model.first_state(tokens[:3]).tanh()) if preload else []
    for token in [*tokens[:3], tokens[-1]] * 2 + [tokens[-1]] * settling:
        padded = [model.left_edge.flatten().tanh(), *row, zero, zero]
        row = []
        for left, own, right in zip(padded, padded[1:], padded[2:], strict=False):
            hidden = model.neighbours(torch.cat([left, own, right])) + model.token(token)
            value, gate = model.value_and_gate(hidden.relu()).chunk(2)
            copied = torch.cat([left[:2], own[2:4], right[4:]])
            row.append(gate.sigmoid() * copied + (1 - gate.sigmoid()) * value.tanh())
        row = row[: max(3, answers) + 2]
    torch.testing.assert_close(model(inputs)[0], model.readout(3 * torch.stack(row[:answers])))


def test_rounding_is_for_evaluation_and_lets_gradients_through():
    plain, rounding = built("cellular_rnn", "RS"), built("cellular_rnn", "RS", rounding=0.25)
    inputs = drawn("RS", 8).inputs
    rows = torch.cat(list(rounding.rows(rounding.one_hot(inputs).float(), 8)), dim=1)
    assert set(rows.unique().tolist()) <= {quarters / 4 for quarters in range(-4, 5)}
    rounding(inputs).sum().backward()
    assert all(weight.grad.any() for weight in rounding.parameters())

    def in_training(model):
        torch.manual_seed(0)
        return model.train()(inputs)

    assert torch.equal(in_training(plain), in_training(rounding))


@pytest.mark.parametrize("task", tasks.names())
def test_a_recipe_is_settings_for_train(task):
    assert describe(task=task, **{**RECIPES[task], "seed": 0}).protocol.steps == RECIPES[task]["steps"]


@pytest.mark.parametrize("text", ["((1+2)*(3-(4)))", ")1)(2", "(" * 70 + "1" + ")" * 70])
def test_the_stack_is_a_list_of_any_depth(text):
    model = built("call_stack_rnn", "modular_arithmetic_brackets").double()
    symbols = model.task.symbols
    moves = [{"(": "call", ")": "return"}.get(symbol, "stay") for symbol in symbols + " "]
    model.scout.move.weight.data = torch.eye(3).double()[list(map(MOVES.index, moves))].T
    inputs = torch.tensor([list(map(symbols.index, text))])

    def normed(state):
        return state / state.square().mean().sqrt()

    h, stack = normed(model.fresh[0]), []
    for token in model.one_hot(inputs)[0].double():
        if (move := moves[token.argmax()]) == "call":
            stack.append(h)
            h = normed(model.fresh[0])
        else:
            saved = model.saved(stack.pop()) if move == "return" and stack else 0
            h = normed(model.next_state(torch.tanh(model.state(h) * model.token(token) * (1 + saved))))
    torch.testing.assert_close(model(inputs)[0, 0], model.readout(h))


@pytest.mark.parametrize("loss_scale", [1, 2**16])
def test_a_plain_training_loop_finds_the_brackets(loss_scale):
    scaler = torch.amp.GradScaler("cpu", loss_scale)
    torch.manual_seed(0)
    model = models.build("call_stack_rnn", "solve_equation", hidden_size=4, cell_size=2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for step in range(200):
        batch = model.task.sample(32, 9 + step % 8)
        optimizer.zero_grad()
        scaler.scale(torch.nn.functional.cross_entropy(model(batch.inputs).mT, batch.targets)).backward()
        scaler.step(optimizer)
        scaler.update()
    moves = dict(zip(model.task.symbols, model.scout.move.weight.argmax(dim=0), strict=False))
    assert {symbol: MOVES[move] for symbol, move in moves.items() if MOVES[move] != "stay"} == {
        "(": "call",
        ")": "return",
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"cell_size": 16}, "multiple of 3"), ({"answers": "autoregressive"}, "answers in its cells")],
)
def test_what_the_cells_cannot_do_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        models.build("cellular_rnn", "reverse_string", **settings)


def test_the_champions_are_the_best_seeds_of_all_tasks():
    rows = studies.load_measurement("champions", "accuracy_by_length")
    scores = rows[rows["length"].isin(SCORED_LENGTHS)].groupby("run_id")["accuracy"].mean()
    results = studies.load("champions").set_index("run_id").assign(score=scores)
    assert set(CHAMPIONS.index) == set(RECIPES) == set(tasks.names())
    assert results["train_length"].max() == 40
    assert results.loc[CHAMPIONS, "task"].tolist() == CHAMPIONS.index.tolist()
    assert results.loc[CHAMPIONS, "seed"].tolist() == LISTED["seed"].tolist()
    assert scores[CHAMPIONS].tolist() == results.groupby("task")["score"].max()[CHAMPIONS.index].tolist()


@pytest.mark.parametrize("run_id", CHAMPIONS, ids=CHAMPIONS.index)
def test_a_champions_weights_score_what_is_stored(run_id):
    (run,) = studies.load("champions").query("run_id == @run_id").itertuples()
    model = runs.load_model(studies.RESULTS, run_id)
    found = bgflab.evaluate(model, run.test_length, examples=run.test_examples, seed=run.seed)
    assert found["accuracy"].item() == pytest.approx(run.final_test_accuracy, abs=0.02)
