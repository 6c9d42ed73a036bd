"""``fastkmcc demo``."""

from argparse import Namespace

from fastkmcc.cli.console import format_table, print_json, print_message, print_result
from fastkmcc.cli.plots import save_plot
from fastkmcc.studies.demo import plot_demo, run_demo


def run(args: Namespace) -> None:
    demo = run_demo(args.seed)
    save_plot(plot_demo(demo), args.plot)
    if args.json:
        print_json(demo.scores.to_dict("records"))
    else:
        header = ["model", "error, clean targets", "error, contaminated targets", "seconds to fit"]
        rows = demo.scores.round({"clean_error": 1, "spoiled_error": 1, "fit_seconds": 4}).to_numpy().tolist()
        print_result(f"{demo.describe_data()}\n\n{format_table([header, *rows])}\n\n{demo.describe_flags()}")
    print_message(f"Saved the plot as {args.plot}.")
