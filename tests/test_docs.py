import os
import re
import subprocess
import sys

import pytest
import readme_results
from helpers import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgflab import runs, studies, sudoku, tasks
from bgflab.runs.identity import run_id

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda page: page.stem)
def test_a_pages_examples_run_in_order(page, tmp_path):
    script = "\n".join(blocks(page, "python"))
    (tmp_path / "data").symlink_to(ROOT / "data")
    # Beside the other tests, several threads would only wait for each other.
    options = {"cwd": tmp_path, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    if page.stem == "training":
        events = EventAccumulator(str(tmp_path / "logs")).Reload()
        assert [each.step for each in events.Scalars("test_accuracy")] == [100, 200, 300, 400]


def test_the_readmes_results_are_the_notebooks_verdicts():
    written = readme_results.results(ROOT)
    assert readme_results.START + written + readme_results.END in PAGES[0].read_text(encoding="utf-8")
    assert set(re.findall(r"\[(\d\d)\]", written)) == {f"{number:02}" for number in range(9)}
    # One screen.
    assert written.count("| **") <= 18


def test_the_readme_counts_the_headlines_successes():
    solved = studies.load("quickstart", "paper").groupby("optimizer")["solved"].agg(["sum", "size"])
    assert solved.to_numpy().tolist() == [[0, 30], [20, 30]]
    assert "Thirty RNNs per optimizer. At length 100, twenty under BGF" in PAGES[0].read_text(
        encoding="utf-8"
    )


def test_the_sudoku_page_agrees_with_the_pilot():
    text, store = (ROOT / "docs/sudoku.md").read_text(encoding="utf-8"), ROOT / "data/results"
    pilot = map(run_id, studies.find(str(ROOT / "data/sudoku_pilot.toml")).at().specs)
    table = runs.load(store).set_index("run_id").loc[list(pilot)]
    (shown,) = (key for key in table.index if key in text)
    ending = "{final_train_accuracy:.0%} on what it was trained on, and {final_test_accuracy:.0%} on"
    assert ending.format_map(table.loc[shown]) in text
    early = runs.load_history(store, table.index).query("step == 3_000")
    assert early["full_house_accuracy"].between(0.65, 0.75).sum() > 1
    shared = table[table["share_layers"].astype(bool)]
    by_rate = shared.query("synaptic_strength == 0").pivot_table("final_train_accuracy", "lr", "optimizer")
    assert by_rate.idxmax().to_dict() == {"adam": 5e-4, "bgf": 5e-4}
    model = runs.load_model(store, shown)
    replies = [
        sudoku.ask(model, each) for each in sudoku.sample(count=20, board_size=4, digit=3, house="box")
    ]
    assert sum("is_filled" in reply.text for reply in replies) > 10


def test_the_example_sweep_file_is_valid(tmp_path):
    (tmp_path / "example.toml").write_text(*blocks(ROOT / "docs/sweeps.md", "toml"))
    specs = studies.find(str(tmp_path / "example.toml")).at("smoke").specs
    assert (len(specs), {spec.protocol.steps for spec in specs}) == (54, {5})


def test_the_tasks_examples_are_right():
    text = (ROOT / "docs/benchmark.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"^\| `(\w+)` .* `(\S+ -> \S+)` \|$", text, re.MULTILINE))
    assert list(examples) == tasks.names()
    for name, example in examples.items():
        assert tasks.get(name).render(tasks.get(name).solve(example.split()[0])) == example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_dotted_name_in_the_docs_works_after_importing_bgflab():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = set(re.findall(r"(?<![/\w-])bgflab(?:\.[A-Za-z_]+)+", text))
    for package in {name.split(".")[1] for name in names} & {"analysis", "plots", "studies"}:
        subprocess.run([sys.executable, "-c", f"import bgflab; bgflab.{package}"], check=True)
    subprocess.run([sys.executable, "-c", "\n".join(["import bgflab", *sorted(names)])], check=True)
