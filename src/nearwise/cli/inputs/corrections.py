"""``--corrections``, for the commands that learn from a table."""

from dataclasses import replace
from pathlib import Path

from nearwise.cli.inputs.training import Training
from nearwise.diagnostics.audit.corrections import apply_corrections
from nearwise.diagnostics.audit.review import Decision
from nearwise.errors import notify
from nearwise.space.frame import Frame


def with_corrections(training: Training, path: Path) -> tuple[Training, list[Decision]]:
    """Apply a review list, and say what it changed, now and in the model's notes."""
    reading, sentences, decisions = apply_corrections(training.reading, path, training.targets)
    for sentence in sentences:
        notify(sentence)
    reading = replace(reading, notes=[*reading.notes, *sentences])
    return replace(training, reading=reading, frame=Frame(reading.table, reading.place)), decisions
