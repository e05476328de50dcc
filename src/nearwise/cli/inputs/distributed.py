"""What `fit`, `predict` and `evaluate` do with --scheduler, or with a partitioned model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nearwise.cli.inputs.options import DistanceOptions, MachineOptions, ModelOptions, ResultOptions
from nearwise.cli.outputs import console
from nearwise.errors import InputError, option
from nearwise.model.file import load
from nearwise.model.fitset import FitSet, Origin
from nearwise.tables.options import ReadOptions


def refuse(given: Mapping[str, Any]) -> None:
    """Stop at the first of these options that has a value."""
    for name, value in given.items():
        if not (value is None or value is False or value == ()):
            raise InputError(
                f"{option(name)} needs the model on one machine, so it works neither with "
                "--scheduler nor with a model that was fitted on a cluster. Leave it out."
            )


@contextmanager
def opened(model: Path, machine: MachineOptions, scheduler: str | None) -> Iterator[FitSet]:
    """A model file or folder, whose estimates are made on the cluster if there is one."""
    with ExitStack() as stack:
        if scheduler is not None:
            from nearwise.cluster.tasks import connected

            stack.enter_context(connected(scheduler))
        if model.is_dir():
            from nearwise.cluster import folder

            yield folder.load(model, machine.n_jobs, machine.device).fits
        elif scheduler is not None:
            from nearwise.cluster.replicated import replicate

            yield replicate(load(model, machine.n_jobs, machine.device))
        else:
            yield load(model, machine.n_jobs, machine.device)


def predict(
    fits: FitSet,
    data: Path | None,
    typed: Sequence[str],
    output: Path | None,
    results: ResultOptions,
    reading: ReadOptions,
) -> None:
    """Read and write here, batch by batch, with `opened` fits."""
    from nearwise.cli.inputs import queries
    from nearwise.tables import writing_batches

    if data is None or typed:
        batches = iter([queries.read_cases(fits, data, typed, reading)])
    else:
        batches = queries.stream_for(fits, data, reading)[0]
    with writing_batches(output) as write:
        for source, frame in console.tracked(batches, "Predicting"):
            asked = fits.queries(frame)
            columns: dict[str, Any] = {}
            for response in fits.responses:
                estimates = fits.estimate(response, asked)
                added = queries.prediction_columns(response, estimates, results.probabilities)
                columns |= queries.for_response(fits, response, added)
            write(queries.beside_input(source, columns), source)


def fit(
    data: Path,
    scheduler: str,
    model: Path | None,
    json: bool,
    options: ModelOptions,
    distance: DistanceOptions,
    machine: MachineOptions,
    reading: ReadOptions,
) -> None:
    """Fit on Parquet that the workers read for themselves, and save the model as a folder."""
    from nearwise.cli.inputs.training import interpret
    from nearwise.cluster import folder
    from nearwise.cluster.fitting import fit_partitions, refuse_unsupported
    from nearwise.cluster.reading import read_parquet
    from nearwise.cluster.tasks import connected

    if reading != ReadOptions():
        raise InputError(
            "With --scheduler, Parquet is read as it is. Leave out the reading options."
        )
    if model:
        folder.check_folder(model)
    with connected(scheduler):
        source = read_parquet(data, options.random_state)
        targets, settings, layout, validation, decision = interpret(
            source.frame, options, distance, machine
        )
        refuse_unsupported(settings, layout, validation)
        if len(targets) > 1:
            raise InputError("A model fitted on a cluster has one target. Fit each on its own.")
        fitted = fit_partitions(source, targets[0], settings, layout, decision)
        fits = fitted.fits
        fits.inputs = tuple(
            name for name in fits.inputs if name in {*fits.needed, *fits.extras.names}
        )
        fits.origin = Origin(data.name, console.command_line.get())
        if model:
            folder.save(fitted, model)
        _report(fitted, json)
    if model:
        console.tell(f"Saved the model to the folder {model}.")


def _report(fitted: Any, json: bool) -> None:
    from nearwise.cli.outputs.scorecard import Scorecard, print_scoring
    from nearwise.fitting.describing import rule_in_words
    from nearwise.scoring.experience import Comparison

    fit, rows, shards = fitted.fit, fitted.totals.rows, len(fitted.model.shards)
    card = Scorecard(fitted.fits, fit.cases.response, False).add(fitted.held_out, Comparison())
    result = {"rows": rows, "partitions": shards, "k": fit.recipe.rule.k, **card.result()}
    if json:
        console.say_json(result)
        return
    console.say(
        f"{fitted.fits.origin.name}: {rows:,} rows in {shards:,} partitions",
        f"Predicting {result['target']}: {rule_in_words(fit)}.",
        f"Scores on {card.count:,} rows, each predicted from all the others",
    )
    print_scoring(result)
