"""What is released. Names and arguments may be added here, and never removed or reordered."""

import inspect
import pkgutil

import pytest

import bgflab

RELEASED = {
    "train": "task model optimizer device progress cuda_graphs",
    "train_many": "task model optimizer device progress cuda_graphs",
    "sweep": "task model optimizer store measure workers scheduler device progress cuda_graphs",
    "compare": "task model optimizer store baselines scale lengths workers scheduler device progress "
    "cuda_graphs",
    "Comparison": "",
    "evaluate": "model lengths task examples seed",
    "Run": "",
    "tasks.names": "",
    "tasks.get": "name",
    "tasks.with_confound": "task confound confound_rate train_length",
    "tasks.Batch": "inputs targets mask",
    "tasks.Task": "",
    "tasks.Task.sample": "self batch_size length generator",
    "tasks.Task.solve": "self inputs",
    "tasks.Task.render": "self batch",
    "tasks.Task.answer": "self inputs",
    "tasks.Task.draw": "self rng batch_size length",
    "tasks.Task.output_length": "self input_length",
    "models.names": "",
    "models.build": "name task generator",
    "models.load_haiku": "model params",
    "optim.BGF": "params lr betas eps weight_decay amsgrad balance window ema normalize past_only "
    "max_grad_norm foreach maximize capturable differentiable fused decoupled_weight_decay",
    "optim.BGFWrapper": "optimizer balance window ema normalize past_only max_grad_norm",
    "optim.SAM": "optimizer rho",
    "optim.LPFSGD": "optimizer total_steps noise noise_growth micro_batches seed",
    "optim.SWAD": "optimizer start_patience end_patience tolerance",
    "optim.SynapticIntelligence": "optimizer strength damping",
    "optim.SynapticIntelligence.end_task": "",
    "optim.SynapticIntelligence.importance": "parameter",
    "sudoku.question": "board skill digit cell house cells",
    "sudoku.sample": "skill count board_size digit house seed",
    "sudoku.ask": "model question seed",
    "sudoku.Question": "",
    "sudoku.Reply": "",
    "runs.load": "store",
    "runs.load_history": "store run_ids",
    "runs.load_measurement": "store name run_ids",
    "runs.load_model": "store run_id task model",
    "runs.StoreError": "",
}
USED_BY_NOTEBOOKS = {
    "Comparison.learning_curves": "",
    "Comparison.accuracy_by_length": "",
    "Comparison.to_csv": "path",
    "Comparison.to_latex": "path",
    "plots.learning_curves": "history task title train_length test_length",
    "plots.accuracy_by_length": "table task title train_length",
    "plots.sudoku_boards": "questions",
    "studies.headline.as_tables": "live",
    "studies.headline.stored": "store scale",
    "studies.headline.success_counts": "results",
    "studies.headline.figure": "results curves scale",
    "analysis.measure_sharpness": "model task batches draws noise batch_size train_length seed",
    "reports.SpuriousCorrelations.mean_table": "confound",
    "reports.SpuriousCorrelations.cell_table": "confound",
    "reports.SpuriousCorrelations.gain_table": "confound",
    "reports.TrainTestSplitting.band_table": "part",
    "reports.TrainTestSplitting.clearest_table": "count",
    "reports.Sharpness.level_table": "fitted_only",
    "reports.OptimizerComparisons.gain_table": "fitted_only",
    "reports.Sharpness.slice_table": "distance",
    "reports.SudokuGeneralisation.ablation_table": "held_out",
    "reports.SudokuGeneralisation.retention_table": "held_out",
    "reports.SudokuGeneralisation.curve_plot": "held_out",
}
REPORTS = {
    "SpuriousCorrelations": "mean_plot cue_plot length_plot solved_table speed_plot",
    "TrainTestSplitting": "phase_table solve_equation_plot benchmark_table clearest_plot control_plot "
    "control_table cue_plot cue_table filter_plot filter_table deep_lstm_plot composition_plot "
    "composition_table decoder_plot",
    "MainBenchmark": "fit_map fit_table accuracy_map gain_plot gain_table seed_plot solved_table speed_plot "
    "speed_table spread_table paper_size_plot paper_size_table overall_table",
    "OptimizerComparisons": "fit_map accuracy_map summary_table gain_plot seed_plot momentum_plot "
    "momentum_table",
    "Sharpness": "paired_plot same_rate_table full_length_table slice_plot prediction_plot prediction_table",
    "ExtremeLength": "missing_duplicate_plot missing_duplicate_table solved_plot holding_table partial_plot "
    "partial_table",
    "SudokuGeneralisation": "dimension_table",
    "ParityShortcut": "parity_table automaton_plot doubled_word_plot doubled_word_table",
    "FairTuning": "rate_plot result_table filter_plot",
    "BestRecipes": "addition_plot recipe_table",
}
for _report, _methods in REPORTS.items():
    USED_BY_NOTEBOOKS[f"reports.{_report}"] = "store scale paper"
    USED_BY_NOTEBOOKS |= {f"reports.{_report}.{method}": "" for method in (*_methods.split(), "verdicts")}


@pytest.mark.parametrize(("name", "arguments"), (RELEASED | USED_BY_NOTEBOOKS).items())
def test_released_names_keep_their_arguments(name, arguments):
    value = pkgutil.resolve_name(f"bgflab.{name}")
    assert callable(value)
    if arguments := arguments.split():
        assert [each for each in inspect.signature(value).parameters if each in arguments] == arguments


def test_nothing_is_exported_by_accident():
    packages = ["tasks", "models", "optim", "runs", "sudoku"]
    exported = {f"{package}.{name}" for package in packages for name in getattr(bgflab, package).__all__}
    assert exported | set(bgflab.__all__) - set(packages) == {n for n in RELEASED if n.count(".") < 2}
