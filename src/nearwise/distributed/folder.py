"""A partitioned model's folder: `model.json`, an ordinary model file and a `.npy` per shard.

The other files' names hold a token that is new at each save, and `model.json` is written last. So
an interrupted save leaves the earlier model whole. The workers write and read the shards.
"""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from nearwise import model_file
from nearwise.data.dataset import Dataset
from nearwise.distributed.partitioned import Partitioned
from nearwise.distributed.rows import Rows
from nearwise.distributed.shards import Shard, Totals
from nearwise.distributed.tasks import each, results
from nearwise.errors import InputError
from nearwise.io.files import PathLike, replacing
from nearwise.records import require

_MANIFEST = "model.json"
_MEMBER = re.compile(r"(recipe|shard-\d+)-([0-9a-f]{16})\.(zip|npy)")
_SHARED = "Every worker must see that folder at the same path."


class _FolderManifest(Struct):
    format: Literal["nearwise-partitioned"]
    version: Literal[1, 2]  # the first holds pooled votes, and the second whole rows
    token: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    shards: Annotated[int, Meta(ge=1, le=10**6)]
    totals: Totals

    def members(self, folder: Path) -> list[Path]:
        shards = (f"shard-{number:05}-{self.token}.npy" for number in range(self.shards))
        return [folder / name for name in (f"recipe-{self.token}.zip", *shards)]


def check_folder(path: PathLike) -> Path:
    """Refuse, before any work, a place that is neither free nor an earlier model's."""
    folder = Path(path).absolute()
    if folder.is_dir():
        if (folder / _MANIFEST).exists():
            _read_manifest(folder)
        elif not all(_MEMBER.fullmatch(member.name) for member in folder.iterdir()):
            raise InputError(f"{path} holds other files. Save to a new or empty folder.")
    elif folder.exists() or not os.access(folder.parent, os.W_OK):
        raise InputError(
            f"A partitioned model is saved as a folder, and {path} cannot be made one. Choose a "
            "new name in a folder that exists."
        )
    return folder


def save(model: Partitioned, path: PathLike) -> None:
    folder, shards = check_folder(path), model.model.shards
    version: Literal[1, 2] = 1 if model.totals.mean_weight is None else 2
    manifest = _FolderManifest(
        "nearwise-partitioned", version, secrets.token_hex(8), len(shards), model.totals
    )
    plain, *paths = manifest.members(folder)
    earlier = _read_manifest(folder).members(folder) if (folder / _MANIFEST).exists() else []
    stale = [plain, *paths]
    try:
        folder.mkdir(exist_ok=True)
        model_file.save(model.fits, plain)
        results(each(_write_shard, shards, paths))
        if not all(member.exists() for member in paths):
            raise InputError(f"The workers' files did not arrive in {folder}. {_SHARED}")
        with replacing(folder / _MANIFEST) as output:
            output.write(msgspec.json.encode(manifest))
        stale = earlier
    finally:
        for member in stale:
            with suppress(OSError):
                member.unlink()


def load(path: PathLike, n_jobs: int | None = None, device: str = "cpu") -> Partitioned:
    """Check the folder, and have the workers rebuild their indexes."""
    folder = Path(path).absolute()
    manifest = _read_manifest(folder)
    plain, *paths = manifest.members(folder)
    fits, totals = model_file.load(plain), manifest.totals
    fits = fits.with_params(n_jobs=n_jobs, device=device)
    classes = len(fits.responses[0].classes)
    weighed = totals.mean_weight is None or totals.mean_weight > 0
    if not (weighed and len(totals.prior) == len(totals.detrended_prior) == max(classes, 1)):
        raise _damaged(folder / _MANIFEST, "its totals belong to another model")
    shared = fits.fits[0].data.take(np.arange(1)), totals.mean_weight, "id" in fits.schema.roles
    model = Partitioned(fits, totals, each(_read_shard, paths, shared=shared))
    if sum(results(each(_count_rows, model.model.shards))) != totals.rows:
        raise _damaged(folder, "its shards do not hold the rows that were saved")
    return model


def _read_manifest(folder: Path) -> _FolderManifest:
    try:
        return msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_FolderManifest)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            f"{folder} is not the folder of a model that this nearwise can read ({error}). "
            "Check the name."
        ) from None


def _write_shard(shard: Shard, path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"A worker has no folder {path.parent}. {_SHARED}")
    with replacing(path) as output:
        np.save(output, shard.rows.to_array(), allow_pickle=False)


def _read_shard(path: Path, like: Dataset, mean_weight: float | None, has_ids: bool) -> Rows:
    try:
        # Mapping the file holds its header's claim against its size, before anything is allocated.
        rows = Rows.from_array(np.asarray(np.lib.format.open_memmap(path, "r")), like, mean_weight)
        require(has_ids == (rows.ids is not None), "it has other columns than the model")
    except OSError as error:
        raise InputError(f"A worker cannot read {path}: {error.strerror}. {_SHARED}") from None
    except ValueError as error:
        raise _damaged(path, error) from None
    return rows


def _count_rows(shard: Shard) -> int:
    return shard.rows.n_rows


def _damaged(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged ({reason}). Restore it from a copy, or fit again.")
