"""Time `read_table` against `polars.read_csv` on a clean and a messy CSV of the same table.

    python benchmarks/reading.py [--rows 1000000] [--repeats 5] [--cpu]

The messy file has a title, semicolons, decimal commas, euro and percent signs, day-first dates,
labels in mixed case, ? for missing, a totals row, CRLF and Windows-1252. Polars is told its
separator, title and encoding, and returns most of its columns as text. Nearwise is told nothing,
and must return the same values from both files.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from markdown_tables import print_table
from timing import best_times

import nearwise as nw


def make_table(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "region": random.choice(["North", "South", "Zürich", "East coast"], rows),
            "plan": random.choice(["basic", "plus", "full"], rows),
            "day": pl.Series(random.integers(18_000, 20_000, rows)).cast(pl.Date),
            "age": random.integers(18, 90, rows),
            "claims": random.poisson(1, rows),
            "distance": random.integers(0, 90_000, rows),
            "weight": random.normal(80, 9, rows).round(1),
            "score": random.normal(0, 1, rows).round(4),
            "rate": random.integers(0, 100, rows) / 100,
            "amount": random.lognormal(7, 1, rows).round(2),
        }
    ).with_columns(pl.when(pl.int_range(rows) % 50 > 0).then("weight").alias("weight"))


def messy_text(table: pl.DataFrame) -> str:
    def comma(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.String).str.replace(".", ",", literal=True)

    shouted = pl.int_range(table.height) % 10 == 0
    cells = table.with_columns(
        plan=pl.when(shouted).then(pl.col("plan").str.to_uppercase() + " ").otherwise("plan"),
        day=pl.col("day").dt.strftime("%d.%m.%Y"),
        weight=comma("weight").fill_null("?"),
        score=comma("score"),
        rate=(pl.col("rate") * 100).round().cast(pl.Int64).cast(pl.String) + "%",
        amount=comma("amount").str.replace(r"(\d)(\d{3},)", "$1.$2") + " €",
    )
    body = cells.write_csv(separator=";", line_terminator="\r\n")
    return f"Claims report\r\n\r\n{body}Total;;;;{table['claims'].sum()};;;;;\r\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    table = make_table(arguments.rows)
    with tempfile.TemporaryDirectory() as folder:
        clean, messy = Path(folder, "clean.csv"), Path(folder, "messy.csv")
        table.write_csv(clean)
        messy.write_bytes(messy_text(table).encode("cp1252"))
        for path in (clean, messy):
            if not nw.read_table(path).equals(table):
                raise SystemExit(f"{path.name} was misread")
        times = best_times(
            lambda: nw.read_table(clean),
            lambda: pl.read_csv(clean),
            lambda: nw.read_table(messy),
            lambda: pl.read_csv(messy, separator=";", skip_lines=2, encoding="cp1252"),
            rounds=arguments.repeats,
            clock=time.process_time if arguments.cpu else time.perf_counter,
        )
    print_table(
        [f"{table.height:,} × {table.width}", "nearwise", "polars", "Ratio", "To polars, clean"],
        (
            (name, f"{ours:.3f} s", f"{peer:.3f} s", f"{ours / peer:.1f}", f"{ours / times[1]:.1f}")
            for name, ours, peer in (("Clean", *times[:2]), ("Messy", *times[2:]))
        ),
    )


if __name__ == "__main__":
    main()
