"""`load`, for anything stored, and `editing`, for a gallery that others may be changing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from torch import nn

from unbraid.catalogue.decisions import Decision, Decisions, record
from unbraid.catalogue.entries import Entries, Entry, Kept
from unbraid.catalogue.gallery import Gallery
from unbraid.catalogue.originals import file_of
from unbraid.errors import InputError
from unbraid.estimators import RBM, Disentangler, Matcher
from unbraid.estimators.stored import opening
from unbraid.storage import Archive, Database, archive_of, is_database, read_archive
from unbraid.training import checkpoints

Stored: TypeAlias = Disentangler | Matcher | RBM | Gallery

_MODELS: dict[str, Any] = {kind.kind: kind for kind in (Disentangler, Matcher, RBM)}


def load(path: str | os.PathLike[str], *, features: nn.Module | None = None) -> Stored:
    """Open a model or a gallery that ``save`` stored.

    If its first layer is your own module, pass one of the same class as ``features``. The stored
    weights go into a copy of it.
    """
    if is_database(path):
        gallery = _gallery(Database.open(path).copy(), path, features)
        with opening(path):
            len(gallery)  # Any damage shows now.
        return gallery
    archive = read_archive(path)
    if archive.kind == checkpoints.KIND:
        raise InputError(f"{path} is the checkpoint of a fit, not a model. Resume that fit.")
    if archive.kind not in (*_MODELS, Gallery.kind):
        raise InputError(f"{path} holds a {archive.kind!r}, which needs a newer unbraid.")
    with opening(path):
        if archive.kind == Gallery.kind:
            return _from_archive(archive, features)
        model: Stored = _MODELS[archive.kind].from_archive(archive, features)
        return model


def open_gallery(
    path: str | os.PathLike[str],
    features: nn.Module | None = None,
    on_wait: Callable[[], object] = lambda: None,
) -> Gallery:
    """One whose every change is on disk at once, and that follows the changes of others."""
    if not is_database(path):
        if not isinstance(gallery := load(path, features=features), Gallery):
            raise InputError(f"{path} holds a {type(gallery).__name__}, not a Gallery.")
        if not is_database(path):  # Another process may have migrated it meanwhile.
            gallery.save(path)
    (database := Database.open(path)).on_wait = on_wait
    return _gallery(database, path, features)


@contextmanager
def editing(
    path: str | os.PathLike[str], *, features: nn.Module | None = None
) -> Iterator[Gallery]:
    """Open a gallery, and save it if the block finishes. Other writers wait until then."""
    gallery = open_gallery(path, features)
    with gallery.keeper.database.transaction():
        yield gallery


def summary_of(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Archive]:
    """What a file says of itself, and its model or checkpoint. It needs no module of the user's."""
    if is_database(path):
        database = Database.open(path)
        decisions, model = Decisions.read(database), _model_in(database, path)
        subjects = [*map(decisions.subject, Entries(database).searched())]
        version, factor, count = model.version, database.fact("factor"), len(decisions.log)
    elif (archive := read_archive(path)).kind == Gallery.kind:
        with opening(path):
            model, rows = archive.nested("model"), archive.settings["entries"]
            subjects = [row[-1] if row[3:] else None for row in rows]
            version, factor, count = archive.version, archive.settings["factor"], 0
    else:
        return {"kind": archive.kind, "format_version": archive.version}, archive
    fields = {"kind": Gallery.kind, "format_version": version, "images": len(subjects)}
    fields |= {"factor": factor, "subjects": len({str(x) for x in subjects if x is not None})}
    return fields | {"decisions": count, "model": model.kind}, model


def _model_in(database: Database, path: str | os.PathLike[str]) -> Archive:
    return archive_of(database.rows("SELECT archive FROM model")[0][0], path)


def _gallery(database: Database, path: str | os.PathLike[str], module: nn.Module | None) -> Gallery:
    with database.reading():
        archive = _model_in(database, path)
        with opening(path):
            return Gallery.of(database, _MODELS[archive.kind].from_archive(archive, module))


def _from_archive(archive: Archive, module: nn.Module | None) -> Gallery:
    """Versions 1 and 2 had an entry's name, digest, source, label and any new name in a list."""
    stored, small = archive.nested("model"), archive.tensors["thumbnails"].numpy()
    model, rows = _MODELS[stored.kind].from_archive(stored, module), archive.settings["entries"]
    gallery = Gallery(model, archive.settings["factor"], thumbnails=small.ndim > 2)
    codes = archive.tensors["index.codes"].view(len(rows), gallery.keeper.index.codes.shape[1])
    entries, renamed = [], dict[str, Any]()
    for name, digest, source, *labels in rows:
        entry = Entry(name, bytes.fromhex(digest), source=source, label=next(iter(labels), None))
        entries.append(_placed(entry))
        if labels[1:]:
            renamed[str(labels[0])] = labels[1]
    kept = [
        Kept(code.tobytes(), each.tobytes() or None)
        for code, each in zip(codes.numpy(), small, strict=True)
    ]
    with (database := gallery.keeper.database).transaction():
        gallery.keeper.tables.append(entries, kept)
        for label, subject in renamed.items():
            record(database, Decision("merge", subject, [label]))
        # A label could be renamed in one folder alone, and two could swap their names.
        for id, (row, now) in enumerate(zip(rows, gallery.subjects, strict=True), start=1):
            if row[3:] and str(row[-1]) != str(now):
                record(database, Decision("assign", row[-1], entries=[id]))
    return gallery


def _placed(entry: Entry) -> Entry:
    """With what was scanned to find it, and whether its label is no folder's name."""
    if entry.source is None:
        return replace(entry, is_listed=entry.label is not None)
    if not file_of(entry):
        return replace(entry, root=entry.source, part=entry.name.rpartition("/")[2])
    root = os.path.normpath(entry.source[: -len(entry.name)] or entry.source)
    is_listed = entry.label is not None and str(entry.label) not in entry.name.split("/")[:-1]
    return replace(entry, root=root, is_listed=is_listed)
