import itertools
import json
import math

import pytest
import torch
from helpers import REFERENCE, seeded
from hypothesis import given
from hypothesis import strategies as st

from bgflab import tasks

EXPECTED = json.loads((REFERENCE / "tasks.json").read_text())
each_task = pytest.mark.parametrize("name", tasks.names())


def rows(lines):
    return [[int(token) for token in line.split()] for line in lines]


def test_all_reference_tasks_exist():
    assert sorted(tasks.names()) == sorted(EXPECTED)


@each_task
def test_targets_and_masks_match_the_reference(name):
    task = tasks.get(name)
    assert (task.input_size, task.output_size) == (
        EXPECTED[name]["input_size"],
        EXPECTED[name]["output_size"],
    )
    for case in EXPECTED[name]["cases"]:
        batch = task.solve(torch.tensor(rows(case["inputs"])))
        assert batch.targets.tolist() == rows(case["targets"])
        assert torch.equal(
            batch.mask, torch.arange(batch.mask.shape[1]) < torch.tensor(case["scored"])[:, None]
        )
        sampled = task.sample(len(batch.inputs), case["length"], seeded())
        assert [(part.shape, part.dtype) for part in sampled] == [(part.shape, part.dtype) for part in batch]


@each_task
def test_token_statistics_match_the_reference(name):
    """Within four standard errors of the difference, plus the reference's rounding."""
    task = tasks.get(name)

    def assert_close(counts, totals, expected):
        counts, totals = counts.double(), totals.double()
        ratio = counts.sum() / totals.sum()
        error = (counts - ratio * totals).std() / totals.mean() * math.sqrt(2 / len(counts))
        assert abs(ratio - expected) <= 4 * error + 5e-5

    for expected in EXPECTED[name]["statistics"]:
        inputs, targets, mask = task.sample(expected["samples"], expected["length"], seeded())
        ones = torch.ones(len(inputs))
        for token, share in enumerate(expected["input_token_share"]):
            assert_close((inputs == token).sum(1), ones * inputs.shape[1], share)
        for token, share in enumerate(expected["scored_target_token_share"]):
            assert_close(((targets == token) & mask).sum(1), mask.sum(1), share)
        assert_close(mask.sum(1), ones, expected["mean_scored"])


def run_stack(text):
    stack = []
    for symbol in text:
        if symbol != "-":
            stack.append({"a": "0", "b": "1"}.get(symbol, symbol))
        elif stack:
            stack.pop()
    return "".join(reversed(stack)) or "(empty)"


def little_endian(text, operator, combine):
    return f"{combine(int(part[::-1], 2) for part in text.split(operator)):b}"[::-1]


def only(candidates):
    (candidate,) = candidates
    return candidate


def fill_duplicate(text):
    filled = {bit: text.rstrip(".").replace("_", bit) for bit in "01"}
    return only(bit for bit, word in filled.items() if word == word[: len(word) // 2] * 2)


OBVIOUS_SOLVERS = {
    "even_pairs": lambda s: sum(a != b for a, b in itertools.pairwise(s)) % 2,
    "parity_check": lambda s: s.count("1") % 2,
    "cycle_navigation": lambda s: (s.count(">") - s.count("<")) % 5,
    "modular_arithmetic": lambda s: eval(s) % 5,
    "modular_arithmetic_brackets": lambda s: eval(s) % 5,
    "solve_equation": lambda s: only(x for x in range(5) if eval(s[:-2], {"x": x}) % 5 == int(s[-1])),
    "reverse_string": lambda s: s[::-1],
    "stack_manipulation": run_stack,
    "duplicate_string": lambda s: s * 2,
    "missing_duplicate": fill_duplicate,
    "odds_first": lambda s: s[1::2] + s[::2],
    "binary_addition": lambda s: little_endian(s, "+", sum),
    "binary_multiplication": lambda s: little_endian(s, "*", math.prod),
    "compute_sqrt": lambda s: f"{math.isqrt(int(s, 2)):0{math.ceil(len(s) / 2)}b}",
    "bucket_sort": lambda s: "".join(sorted(s)),
}


@each_task
@given(length=st.integers(3, 300), seed=st.integers(0, 2**32 - 1))
def test_samples_agree_with_an_obvious_solver(name, length, seed):
    task = tasks.get(name)
    batch = task.sample(4, length, seeded(seed))
    questions, answers = zip(*(line.split(" -> ") for line in task.render(batch).splitlines()), strict=True)
    assert list(answers) == [str(OBVIOUS_SOLVERS[name](question)) for question in questions]
    assert all(map(torch.equal, task.solve(questions), batch))


@each_task
@pytest.mark.parametrize("length", [1, 2, 3, 4, 10_000])
def test_solving_a_sample_gives_it_back(name, length):
    task = tasks.get(name)
    batch = task.sample(3 if length > 4 else 50, length, seeded())
    assert all(map(torch.equal, task.solve(batch.inputs), batch))


@given(
    st.recursive(
        st.sampled_from("01234"),
        lambda part: (
            part.map("({})".format)
            | part.map("-{}".format)
            | st.tuples(part, st.sampled_from("+-*"), part).map("".join)
        ),
    )
)
def test_any_expression_is_solved_not_only_the_sampled_shapes(expression):
    assert tasks.get("MAB").solve(expression).targets.item() == eval(expression) % 5


def test_nesting_deeper_than_the_recursion_limit():
    assert tasks.get("MAB").solve("(" * 5000 + "2" + "+1)" * 5000).targets.item() == 2


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("MAB", "(1 + 2) × 3", "(1+2)*3 -> 4"),
        ("SE", "(3-x)=4", "(3-x)=4 -> 4"),
        ("MD", "1011_1.", "1011_1. -> 0"),
        ("SM", "1--", "1-- -> (empty)"),
        ("BA", "0+0", "0+0 -> 0"),
    ],
)
def test_rendering(name, text, line):
    task = tasks.get(name)
    assert task.render(task.solve(text)) == line


def test_chance_levels():
    assert [tasks.get(name).chance for name in ("MD", "BS", "BA")] == [0.5, 0.2, 0.5]


@each_task
def test_sampling_follows_its_generator_alone(name):
    task, before, generator = tasks.get(name), torch.get_rng_state(), seeded()
    first, second = task.sample(16, 12, generator), task.sample(16, 12, generator)
    assert torch.equal(first.inputs, task.sample(16, 12, seeded()).inputs)
    assert not torch.equal(first.inputs, second.inputs)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    "spelling", ["MD", "md", "Missing Duplicate", "missing-duplicate", " MISSING_DUPLICATE "]
)
def test_spellings(spelling):
    assert tasks.get(spelling).name == "missing_duplicate"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tasks.get("mising_duplicate"), "did you mean 'missing_duplicate'"),
        (lambda: tasks.get("zzz"), "choose from even_pairs"),
        (lambda: tasks.get("PC").sample(0, 5), "batch_size must be"),
        (lambda: tasks.get("PC").sample(5, 0), "length must be"),
        (lambda: tasks.get("PC").sample(5, 2.5), "length must be"),
        (lambda: tasks.get("PC").sample(5, 2, 0), "torch.Generator"),
        (lambda: tasks.get("PC").solve([[0, 2]]), "token 2 is outside"),
        (lambda: tasks.get("PC").solve([[0, -1]]), "token -1 is outside"),
        (lambda: tasks.get("PC").solve("012"), "'2' is outside"),
        (lambda: tasks.get("PC").solve(""), "at least 1"),
        (lambda: tasks.get("PC").solve([[0.5]]), "integer tokens"),
        (lambda: tasks.get("PC").solve(["0", "01"]), "same length"),
        (lambda: tasks.get("MA").solve("1+"), "alternate"),
        (lambda: tasks.get("MA").solve("1_2"), "alternate"),
        (lambda: tasks.get("MAB").solve("(1+2"), "never closed"),
        (lambda: tasks.get("MAB").solve("1+2)"), r"unexpected '\)' at position 4"),
        (lambda: tasks.get("MAB").solve("12"), "unexpected '2'"),
        (lambda: tasks.get("MAB").solve("1*"), "number should follow"),
        (lambda: tasks.get("SE").solve("x+x=1"), "exactly one 'x'"),
        (lambda: tasks.get("SE").solve("x+1"), "must end in '='"),
        (lambda: tasks.get("MD").solve("0101"), "exactly one bit"),
        (lambda: tasks.get("MD").solve("011_"), "halves must agree"),
        (lambda: tasks.get("MD").solve("0_0"), "odd-length"),
        (lambda: tasks.get("SM").solve("0-1"), "before the actions"),
        (lambda: tasks.get("BA").solve("101"), r"one '\+'"),
        (lambda: tasks.get("BM").solve("*01"), r"one '\*'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("length", [4, 5, 8, 41])
def test_no_count_of_symbols_tells_a_doubled_word_from_a_negative(length):
    task, half = tasks.get("Doubled Word"), length // 2
    inputs, targets, _ = task.sample(2_000, length, seeded())
    first, second = inputs[:, :half], inputs[:, half : 2 * half]
    assert (first != second).sum(dim=1).tolist() == [0 if label else 2 for (label,) in targets.tolist()]
    assert first.sum(dim=1).equal(second.sum(dim=1))
    assert 0 < first.sum(dim=1).min() <= first.sum(dim=1).max() < half
    assert targets.double().mean() == pytest.approx(0.5, abs=0.04)
    assert task.solve(inputs).targets.equal(targets)


def test_doubled_words_too_short_for_a_negative():
    task = tasks.get("doubled_word")
    assert [task.sample(20, length, seeded()).targets.min() for length in (1, 2, 3)] == [1, 1, 1]
    with pytest.raises(ValueError, match="must end an odd-length input"):
        task.solve("011")
