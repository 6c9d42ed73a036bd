"""The experiments of *Stochastic Gradient Descent for Kernel-Based Maximum Correntropy Criterion*, and more."""

from pathlib import Path

from tqdm import tqdm

from fastkmcc.estimators.parameters import check_count
from fastkmcc.files import atomic_write
from fastkmcc.studies.paper import experiments, figures

_STUDIES = {
    "figure1_samples": (experiments.measure_samples, figures.plot_samples),
    "figure2_convergence": (experiments.measure_convergence, figures.plot_convergence),
    "rates": (experiments.measure_rates, figures.plot_rates),
    "linear_phase": (experiments.measure_linear_phase, figures.plot_linear_phase),
    "averages": (experiments.measure_averages, figures.plot_averages),
    "sigma": (experiments.measure_sigma_sweep, figures.plot_sigma_sweep),
    "optimizers": (experiments.measure_optimizers, figures.plot_optimizers),
}


def reproduce_paper(output_directory: Path, seed_count: int = 20) -> list[Path]:
    """Write each figure as a PNG and its numbers as a CSV in ``output_directory``, and return their paths."""
    check_count("seeds", seed_count)
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, (measure, draw) in tqdm(_STUDIES.items(), unit="figure", disable=None, leave=False):
        table = measure(seed_count)
        paths += [output_directory / f"{name}.csv", output_directory / f"{name}.png"]
        with atomic_write(paths[-2]) as csv_file, atomic_write(paths[-1]) as png_file:
            table.to_csv(csv_file, index=False, float_format="%.6g")
            draw(table).savefig(png_file, format="png", dpi=100)
    return paths
