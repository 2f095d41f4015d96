"""``unbraid index``, ``search``, and the commands that record a decision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.distributed import joined_world
from unbraid.cli.draw import save_figure
from unbraid.cli.reading import read_data, reading, reads, visits
from unbraid.cli.show import note, note_unfamiliar, show_json, show_records, show_table
from unbraid.errors import InputError, counted

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from unbraid import Dataset, Gallery, Hits
    from unbraid.catalogue.entries import Entry

Stored = Annotated[Path, Argument(metavar="GALLERY", help="A file that `unbraid index` wrote.")]
Queries = Annotated[list[Path], Argument(metavar="QUERY", help="Images, folders or array files.")]
_MAX_SHEET_PICTURES = 240


@reads()
def index(
    context: Context,
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(help="The gallery to make, or to bring up to date.")],
    factor: options.Factor = None,
    encounter: options.Encounter = None,
    thumbnails: Annotated[
        bool, Option(help="Whether it keeps pictures. --no-thumbnails deletes any that it has.")
    ] = True,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Make a gallery, or bring one up to date with DATA and MODEL. Decisions outlast it.

    Each image's subject is its sub-folder, or comes from --labels or --pattern. The tables that
    identify and cluster write can be given as --labels, to confirm them.
    """
    given = reading(context)

    def begin() -> "Gallery":
        labels = given.get("labels") and Path(given["labels"])
        options.check_output(out, model, data, labels, may_be_gallery=True)
        estimator = options.open_model(model)
        if not out.exists():
            return unbraid.Gallery(estimator, factor, thumbnails=thumbnails)
        gallery = _opened(out)
        if factor not in (None, gallery.factor):
            raise InputError(
                f"{out} is searched by {gallery.factor!r}, not {factor!r}. Choose another --out."
            )
        if gallery.was_built_by(estimator):
            return gallery
        note(f"Encoding the {counted(len(gallery), 'images')} of {out} again, with {model}")
        with warnings.catch_warnings(action="ignore"):  # DATA may yet hold those that are lost.
            carried = gallery.with_model(estimator)
        lost.extend(x for x in gallery.contents if x.name not in carried)
        return carried

    lost: list[Entry] = []
    with joined_world() as world:
        gallery = world.on_rank_zero(begin)  # The others need not be able to see its file.
        if (
            world.leads
            and world.size > 1
            and out.exists()
            and (own := _opened(out)).was_built_by(gallery.model)
        ):
            gallery = own  # It was sent to all as a copy.
        options.compute_with(gallery.model, context)
        changes = gallery.update(data, encounter=encounter, **given)
    if world.leads:
        from unbraid.catalogue.keeping import warn_of_lost

        if not thumbnails and gallery.keeper.keeps_pictures:
            gallery.drop_pictures()
        gallery.save(out)
        found = {entry.id for entry in gallery.contents} if lost else set()
        warn_of_lost([entry for entry in lost if entry.id not in found])
        counts = ", ".join(f"{len(names)} {what}" for what, names in changes._asdict().items())
        note(f"Saved {out}, with {counted(len(gallery), 'images')}: {counts}")
        if known := [str(subject) for subject in gallery.subjects if subject is not None]:
            unknown = len(gallery) - len(known)
            note(
                f"It has {counted(len(set(known)), 'subjects')}"
                + f"; {counted(unknown, 'images')} without one" * bool(unknown)
            )


@reads()
def search(
    context: Context,
    gallery: Stored,
    queries: Queries,
    k: Annotated[int, Option("-k", help="Hits for each query.")] = 5,
    threshold: options.Threshold = None,
    exhaustive: Annotated[
        bool, Option("--exhaustive", help="Score every image, not a shortlist.")
    ] = False,
    sheet: Annotated[Path | None, Option(help="Also write a contact sheet, as a PNG.")] = None,
    model: Annotated[
        Path | None, Option(help="Refuse the gallery unless this model built it.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find the images of a gallery that are most like each query."""
    if sheet is not None:
        options.check_output(sheet, gallery, *queries, suffixes=(".png",), flag="--sheet")
    stored = options.open_as(unbraid.Gallery, gallery)
    if model is not None and not stored.was_built_by(options.open_model(model)):
        raise InputError(
            f"{gallery} was built by another model than {model}, and their scores cannot be mixed. "
            "Run index with that model."
        )
    names, array, _ = read_queries(context, stored, queries)
    hits = stored.search(array, k, threshold=threshold, exhaustive=exhaustive)
    if sheet is not None:
        _write_sheet(stored, names, stored.model.as_array(array), hits, sheet)
    note_unfamiliar(hits.familiar, "queries")
    results = zip(names, ([hit._asdict() for hit in row] for row in hits), strict=True)
    if as_json:
        common = {"factor": hits.factor, "threshold": hits.threshold}
        rows = zip(results, hits.familiar.tolist(), strict=True)
        show_json([{"query": n, **common, "familiar": f, "hits": row} for (n, row), f in rows])
    else:
        show_records(
            [
                {"query": name, "rank": rank, **hit, "threshold": hits.threshold}
                for name, row in results
                for rank, hit in enumerate(row, start=1)
            ]
        )


def remove(
    gallery: Stored,
    names: Annotated[list[str], Argument(metavar="NAME", help="As `unbraid search` shows them.")],
    subjects: Annotated[
        bool, Option("--subjects", help="The names are of subjects, whose images all go.")
    ] = False,
) -> None:
    """Take images or subjects out of a gallery."""
    with _changing(gallery) as stored:
        (stored.remove_subjects if subjects else stored.remove)(names)


def rename(
    gallery: Stored,
    subject: Annotated[str, Argument(metavar="SUBJECT")],
    name: Annotated[str, Argument(metavar="NAME", help="One that no other subject has.")],
) -> None:
    """Give a subject of a gallery another name."""
    with _changing(gallery) as stored:
        stored.rename_subject(subject, name)


def merge(
    gallery: Stored,
    subjects: Annotated[list[str], Argument(metavar="SUBJECT")],
    into: Annotated[str, Option(help="One of them, another subject, or a new name.")],
) -> None:
    """Make one subject of several in a gallery."""
    with _changing(gallery) as stored:
        stored.merge_subjects(subjects, into)


def assign(
    gallery: Stored,
    names: Annotated[list[str], Argument(metavar="NAME", help="As `unbraid search` shows them.")],
    subject: Annotated[str, Option(help="Whose they are. '' takes their name away.")],
) -> None:
    """Say whose some images of a gallery are."""
    with _changing(gallery) as stored:
        stored.assign(names, subject.strip() or None)


def undo(
    gallery: Stored,
    only_list: Annotated[bool, Option("--list", help="List the decisions, and undo none.")] = False,
) -> None:
    """Take back the latest decision in a gallery."""
    if not only_list:
        with (stored := _opened(gallery)).keeper.database.transaction():
            latest = stored.keeper.latest
            stored.undo()
        note(f"Undone: {latest}")
    elif len(table := options.open_as(unbraid.Gallery, gallery).decisions):
        show_table([*table.columns], table.to_numpy().tolist())
    else:
        note(f"Nothing has been decided in {gallery}")


def _opened(path: Path) -> "Gallery":
    from unbraid.catalogue.loading import open_gallery

    if not path.is_file():
        raise InputError(f"There is no gallery at {path}.")
    if not options.is_gallery(path):
        options.open_as(unbraid.Gallery, path)
    return open_gallery(path, on_wait=lambda: note(f"Waiting for another writer of {path}"))


@contextmanager
def _changing(path: Path) -> Iterator["Gallery"]:
    with (gallery := _opened(path)).keeper.database.transaction():
        yield gallery
        latest = gallery.keeper.latest
    note(f"Saved {path}: {latest}")


def read_queries(
    context: Context, gallery: "Gallery", paths: list[Path]
) -> "tuple[list[str], Dataset | NDArray[Any], list[Any] | None]":
    """Their names, their pictures, and their encounters if the command was given a column."""
    import numpy as np

    names, parts, when, model = [], [], [], gallery.model
    for path in paths:
        parts.append(data := read_data(context, model, source=path, factors=[]))
        is_image = path.is_file() and data.files is not None and len(data) == 1
        folder = path.parent if path.is_file() and data.files is not None else path
        names += [str(path)] if is_image else [str(folder / name) for name in data.names]
        when += visits(data, context.params.get("encounter")) or []
    files = [file for each in parts for file in each.files or ()]
    if len(files) == len(names):
        loaded: list[Any] = [model.loaded(each) for each in parts]
        pixels = np.concatenate([each.images for each in loaded])
        return names, model.input_format_.holding(pixels, files), when or None
    arrays = [model.as_array(each) for each in parts]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise InputError("The queries hold arrays of different sizes. Search for each by itself.")
    return names, np.concatenate(arrays), when or None


def _write_sheet(
    gallery: "Gallery", names: list[str], array: "NDArray[Any]", hits: "Hits", out: Path
) -> None:
    from unbraid.evaluation.sheets import hit_sheet

    input_format = gallery.model.input_format_
    if not input_format.is_picture:
        raise InputError("These queries are not pictures, so there is no sheet to draw.")
    count = _MAX_SHEET_PICTURES // (1 + hits.names.shape[1])
    if not count:
        raise InputError(f"A sheet holds {_MAX_SHEET_PICTURES} pictures at most. Lower -k.")
    if count < len(names):
        note(f"The sheet shows the first {count} of {len(names)} queries.")
    pictures = list(input_format.to_bytes(array[:count]))
    save_figure(hit_sheet(gallery, pictures, names[:count], hits), out)
