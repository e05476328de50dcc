"""The model file: a zip of `model.json` and the `.npy` arrays that it names. Never a pickle."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.inspect import StructType, Type, UnionType, VarTupleType, type_info
from msgspec.structs import astuple, replace

from nearwise import __version__
from nearwise.data.copies import separate
from nearwise.data.dataset import TEST, Dataset, Outliers, Response, Splits
from nearwise.data.schema import Schema
from nearwise.data.table import Field, Table
from nearwise.errors import InputError
from nearwise.io.files import PathLike, replacing
from nearwise.io.notes import Note
from nearwise.knn.corrections import Odds, Ratio, Shift
from nearwise.knn.curves import Curves, Knots, LearnedEncoder
from nearwise.knn.drift import Drift
from nearwise.knn.forest import Forest, TreeInputs
from nearwise.knn.model import Learned
from nearwise.knn.projections import Projection
from nearwise.knn.rule import Rule
from nearwise.knn.scaled import ScaledEncoder
from nearwise.learn.calibration import AmountCalibration, ClassCalibration, Distribution, Widths
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet, Origin
from nearwise.learn.track_record import TrackRecord
from nearwise.params import Params
from nearwise.records import require

FORMAT_VERSION = 4
MAX_BYTES = 64 * 2**30
# Members are stored uncompressed. Re-zipping is fine, unless a small file unpacks to a huge one.
MAX_EXPANSION = 200
_MANIFEST = "model.json"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, msgspec.DecodeError),
    *(EOFError, KeyError, ValueError, RuntimeError, OSError),
)

# The format: each kind of record's keys in `model.json`. A key is read into the attribute of the
# same name or, as in "key:attribute", of another. So renaming an attribute changes no file.
FORMAT: dict[type[Struct], str] = {
    FitSet: "schema table extras fits identifiers origin",
    Schema: "inputs named fields roles by multipliers left_out flat missing",
    Origin: "name command notes formats corrected_rows",
    Note: "kind finding columns remedy discreet",
    Table: "fields values",
    Field: "name kind levels precision indicator missing zone sources width terms",
    Fit: """settings:params cases:data splits recipe:learned group calibration reduces added
        track_record""",
    TrackRecord: "scores rows unit means variances design_effect",
    Params: """task automatic n_neighbors max_neighbors weights summary scale metric p
        feature_weights features exclude categorical free_text as_number missing not_missing id by
        weight group time ties validation refit copies loss power exposure offset credibility cap
        class_weight costs threshold positive order random_state sparse location
        monotonic_cst within""",
    Dataset: """table response rows outcomes weights exposures separation keys groups loading
        outliers""",
    Outliers: "limits factors",
    Response: "name classes positive ranks costs missing",
    Splits: "marks description setting",
    Learned: "space:encoder rule correction drift",
    Drift: "field last reach slope is_log step_variance slope_variance strength",
    Rule: "k weights summary ties credibility bandwidth head_start:exact_match_bonus nugget",
    ScaledEncoder: """owners coordinates origins factors centres precisions weights first_level
        indicators ranks places projections""",
    LearnedEncoder: "curves owners",
    Curves: "knots heights forest",
    Forest: "inputs splits thresholds leaves outputs curve_shares",
    TreeInputs: "terms blanks fills keys statistics",
    Knots: "starts values floors terms projections zones known_levels",
    Projection: "field start width is_text axes scores origins centre factor centred",
    Shift: "trend strength low high centre gross balance level",
    Ratio: "trend strength ceiling balance low high level",
    Odds: "trend strength power floors offsets noise",
    AmountCalibration: """reach:usual_distance widths overall edges bands floor ceiling steps whole
        blank_factors drift""",
    ClassCalibration: "reach:usual_distance overall by_class blank_columns by_blank",
    Widths: "cushion:spread_offset sources starts knots effects",
    Distribution: "scores shares count",
}


class _Manifest(Struct):
    format: str
    version: int
    written_by: str
    model: Any = None


def refuse_functions(params: Params) -> None:
    if callable(params.weights):
        raise InputError(
            "A model whose weights are a function cannot be saved, because a model file holds no "
            "code. Use one of the named weights, or pickle the estimator."
        )


def write(fits: FitSet, file: IO[bytes], name: object) -> None:
    """Write the fits to an open file, which messages call `name`."""
    refuse_functions(fits.params)
    # By identity, so that shared arrays are saved once, and are still shared when loaded.
    arrays: dict[int, tuple[str, np.ndarray]] = {}

    def name_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return arrays.setdefault(id(value), (f"arrays/{len(arrays)}.npy", value))[0]

    manifest = _Manifest("nearwise", FORMAT_VERSION, __version__, _to_stored(fits))
    text = msgspec.json.encode(manifest, enc_hook=name_array)
    _refuse_oversize(name, len(text) + sum(array.nbytes for _, array in arrays.values()), MAX_BYTES)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for member_name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(member_name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read(file: IO[bytes], name: object) -> FitSet:
    """Read and check an open model file. Each index is rebuilt when it is first used."""
    try:
        packed = file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            _refuse_oversize(name, unpacked, min(MAX_BYTES, 2**26 + MAX_EXPANSION * packed))
            return _read_archive(archive, name)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged, or is not a nearwise model ({str(error)[:200]}). "
            "Restore it from a copy, or fit the model again."
        ) from None


def save(fits: FitSet, path: PathLike) -> None:
    """Write the file whole, or leave what was there."""
    with replacing(path) as file:
        write(fits, file, path)


def load(path: PathLike) -> FitSet:
    try:
        file = Path(path).open("rb")  # noqa: SIM115 - errors of opening and of reading differ
    except OSError as error:
        raise InputError(f"Cannot open the model {path}: {error.strerror}.") from None
    with file:
        return read(file, path)


def attributes(kind: type[Struct]) -> dict[str, str]:
    """By key in the file, the attribute that holds it."""
    return {item.partition(":")[0]: item.rpartition(":")[2] for item in FORMAT[kind].split()}


def _to_stored(value: Any) -> Any:
    if isinstance(value, Struct):
        names, tag = attributes(type(value)), value.__struct_config__.tag
        record = {key: _to_stored(getattr(value, name)) for key, name in names.items()}
        return record if tag is None else {"type": tag, **record}
    return list(map(_to_stored, value)) if _holds_records(value) else value


def _from_stored(value: Any, expected: Type) -> Any:
    """JSON with the records' keys as attributes. Whatever does not fit is left to be refused."""
    for kind in expected.types if isinstance(expected, UnionType) else [expected]:
        if (
            isinstance(kind, StructType)
            and isinstance(value, dict)
            and value.get("type") == kind.tag
        ):
            types = {field.name: field.type for field in kind.fields}
            names = attributes(kind.cls).items()
            record = {name: _from_stored(value[k], types[name]) for k, name in names if k in value}
            return record | {"type": kind.tag}
        of_records = isinstance(kind, VarTupleType) and isinstance(kind.item_type, StructType)
        if of_records and isinstance(value, list):
            return [_from_stored(item, kind.item_type) for item in value]  # type: ignore[attr-defined]
    return value


def _read_archive(archive: zipfile.ZipFile, name: object) -> FitSet:
    manifest = msgspec.json.decode(archive.read(_MANIFEST), type=_Manifest)
    require(manifest.format == "nearwise" and manifest.version >= 1, "it has another format")
    if manifest.version > FORMAT_VERSION:
        raise InputError(
            f"{name} was saved by a newer nearwise ({manifest.written_by[:20]!r}, format "
            f"{manifest.version}), and this one reads format {FORMAT_VERSION}. Upgrade nearwise."
        )
    if manifest.version < 3:
        try:
            _upgrade(manifest.model)
        except (TypeError, AttributeError) as error:
            raise ValueError(error) from None
    arrays: dict[str, np.ndarray] = {}

    def open_array(_: type, member: Any) -> np.ndarray:
        if member not in arrays:
            arrays[member] = _read_array(archive, member)
        return arrays[member]

    stored = _from_stored(manifest.model, type_info(FitSet))
    fits = msgspec.convert(stored, FitSet, dec_hook=open_array, str_keys=True)
    for record in _records(fits):
        try:
            getattr(record, "check", bool)()
        except InputError as error:
            raise ValueError(error) from None
    if manifest.version < 2:
        for overall in fits.overall:
            if overall.data.separation == "time":
                _restore_groups(fits, overall)
    return fits


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """NumPy allocates whatever a header claims, so the claim is first held against the size."""
    with archive.open(name) as member:
        require(np.lib.format.read_magic(member) == (1, 0), "an array has another format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        size = archive.getinfo(name).file_size - member.tell()
        require(dtype.kind in "fi" and math.prod(shape) * dtype.itemsize == size, "an array is cut")
        member.seek(0)
        return np.ascontiguousarray(np.lib.format.read_array(member, allow_pickle=False))


def _holds_records(value: Any) -> bool:
    return isinstance(value, tuple) and bool(value) and isinstance(value[0], Struct)


def _records(value: Any) -> Iterator[Struct]:
    """Every record within a value, each after its parts."""
    if isinstance(value, Struct):
        for part in astuple(value):
            yield from _records(part)
        yield value
    elif _holds_records(value):
        for part in value:
            yield from _records(part)


def _refuse_oversize(name: object, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name} would unpack to {size / 2**20:,.0f} MiB, past the limit of "
            f"{limit / 2**20:,.0f} MiB for this model file. Fit on fewer rows or columns."
        )


def _upgrade(model: dict[str, Any]) -> None:
    """Formats 1 and 2 had no schema, and kept some settings apart, and had notes as sentences."""
    origin = model.get("origin", {})
    origin["notes"] = [{"kind": "reading", "finding": note} for note in origin.get("notes", ())]
    roles, extras = model["roles"], {field["name"]: field for field in model["extras"]["fields"]}
    by = extras[roles["by"]] if "by" in roles else None
    model["schema"] = {"multipliers": [], **model, "fields": model["table"]["fields"], "by": by}
    named = {role: name for role, name in roles.items() if name in model["inputs"]}
    for fit in model["fits"]:
        validation = named.get("split", fit["splits"].get("setting") or "loo")
        fit["settings"] |= {"validation": validation, **named, **model.get("given", {})}


def _restore_groups(fits: FitSet, overall: Fit) -> None:
    """Format 1 kept only when each row's group first appears, so find the groups again."""
    data = overall.data
    given = (
        fits.extras.column(fits.schema.roles["group"]).values
        if "group" in fits.schema.roles
        else None
    )
    groups = separate(
        data.table.values,
        data.outcomes,
        None if given is None else given[data.rows],
        data.keys,
        overall.params.copies,
        overall.splits.marks[0] != TEST,
    ).groups
    if groups is None:
        return
    by_row = np.zeros(len(fits.table), np.int64)
    by_row[data.rows] = groups
    for fit in fits.fits:
        if fit.data.response.name == data.response.name and fit.data.separation == "time":
            fit.data = replace(fit.data, groups=by_row[fit.data.rows])
