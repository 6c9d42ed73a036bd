"""``fastkmcc compare``."""

from argparse import Namespace

from fastkmcc.cli.console import format_table, print_json, print_message, print_result
from fastkmcc.cli.inputs import read_training_data
from fastkmcc.cli.plots import save_plot
from fastkmcc.cli.table_model import TableSchema
from fastkmcc.studies.comparison import compare, plot_comparison


def run(args: Namespace) -> None:
    examples = read_training_data(args)
    print_message(*examples.diagnostics.get_messages())
    X = TableSchema.from_training_data(examples, needs_numbers=True).make_frame(examples.encoded)
    print_message(f"Fitting each model on three quarters of {len(X):,} rows.")
    sizes = {"n_components": args.components} if args.components else {}
    table = compare(X, examples.y, random_state=args.seed, **sizes)
    if args.plot:
        save_plot(plot_comparison(table), args.plot)
    records = table.to_dict("records")
    if args.json:
        print_json(records)
    else:
        print_result(format_table([list(table.columns), *(list(record.values()) for record in records)]))
