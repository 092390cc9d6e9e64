import matplotlib.pyplot as plt
import pandas as pd

from bgflab import plots


def test_smoothing_averages_within_a_run_and_still_shows_each_evaluation():
    swings = pd.DataFrame({"step": [1, 2, 3, 4], "test_accuracy": [0, 0.75, 0, 0.75], "optimizer": "adam"})
    level = swings.assign(test_accuracy=1.0, optimizer="bgf")
    history = pd.concat([swings, level]).assign(seed=0, train_accuracy=1.0).iloc[[2, 5, 0, 7, 3, 4, 1, 6]]

    figure = plots.learning_curves(history, task="parity_check", smooth=3)
    adam, bgf, _blind = figure.axes[1].lines
    (dots,) = figure.axes[1].collections
    plt.close(figure)

    assert list(adam.get_ydata()) == [0.375, 0.25, 0.5, 0.375]
    assert list(bgf.get_ydata()) == [1, 1, 1, 1]
    assert dots.get_offsets().tolist() == history[["step", "test_accuracy"]].to_numpy().tolist()
