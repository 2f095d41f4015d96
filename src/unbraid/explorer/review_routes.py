"""The routes of the review page. They change the gallery, so each needs the explorer's key."""

import io
import secrets
from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from PIL import Image

from unbraid.catalogue.review import Review
from unbraid.errors import InputError
from unbraid.evaluation.grids import Pixels
from unbraid.evaluation.pair_pictures import pair_picture
from unbraid.evaluation.sheets import printable
from unbraid.explorer.requests import Body
from unbraid.explorer.worker import noting

_SIDE = 480


class Answer(Body):
    number: int
    action: Literal["assign", "new", "merge", "remove", "keep"]
    subject: str | None = None
    left_out: list[int] = []  # noqa: RUF012 - Pydantic copies it.


class Undo(Body):
    decision: int


class Change(Body):
    """Without a ``picture`` the subject is renamed. With one, that picture loses its name."""

    subject: str
    name: str | None = None
    picture: int | None = None


def _review(request: Request, key: str = "") -> Any:
    """Other accounts on this computer can reach the port, but have not seen the key."""
    if not secrets.compare_digest(key.encode(), request.app.state.key.encode()):
        raise HTTPException(403, "Open the address that the explorer printed, with its key.")
    if request.app.state.review is None:
        raise InputError("This needs the explorer to be started on a gallery.")
    return request.app.state.review


api = APIRouter(prefix="/api/review")
Reviewing = Annotated[Review, Depends(_review)]


@api.get("/next")
def next_question(review: Reviewing, findings: bool = False, skipped: str = "") -> Any:
    """The first open question that is not among the ``skipped`` numbers."""

    def work() -> dict[str, Any]:
        queue, passed = review.queue(findings), skipped.split(",")
        left = [number for number in queue if str(number) not in passed]
        return {
            "question": review.show(left[0]) if left else None,
            "n_open": len(queue),
            "n_skipped": len(queue) - len(left),
            "latest": review.latest,
            "subjects": _subjects(review),
        }

    return _printable(noting(work)[0])


@api.post("/decide")
def decide(review: Reviewing, body: Answer) -> dict[str, str]:
    noting(lambda: review.decide(body.number, body.action, body.subject, body.left_out))
    return {}


@api.post("/undo")
def undo(review: Reviewing, body: Undo) -> dict[str, list[str]]:
    return {"notes": noting(lambda: review.undo(body.decision))[1]}


@api.get("/subjects")
def subjects(review: Reviewing, subject: str | None = None) -> Any:
    """Each one's count of pictures, and the pictures of this one."""
    contents = review.gallery.contents
    own = (
        x
        for x, label in zip(contents, contents.labels, strict=True)
        if label is not None and str(label) == subject
    )
    pictures = [{"picture": entry.id, "name": entry.name} for entry in own]
    return _printable(
        {"subjects": _subjects(review), "pictures": pictures, "latest": review.latest}
    )


@api.post("/subjects")
def change(review: Reviewing, body: Change) -> dict[str, str]:
    if body.picture is None:
        review.gallery.rename_subject(body.subject, body.name)
    else:
        review.gallery.assign([review.entry(body.picture).name], None)
    return {}


@api.get("/picture")
def picture(review: Reviewing, picture: int, other: int | None = None) -> Response:
    """One picture, or two with the points that match."""

    def work() -> Pixels:
        own, gallery = review.pixels(picture), review.gallery
        if other is None:
            return own
        return pair_picture(gallery.model, gallery.factor, own, review.pixels(other)).pixels

    image = Image.fromarray(noting(work)[0].squeeze())
    image.thumbnail((_SIDE * (1 if other is None else 3), _SIDE))
    image.save(buffer := io.BytesIO(), "jpeg", quality=92, subsampling=0)
    return Response(buffer.getvalue(), media_type="image/jpeg")


def _subjects(review: Review) -> list[tuple[str, int]]:
    return sorted(Counter(str(x) for x in review.gallery.subjects if x is not None).items())


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_printable, value)]
    return printable(value) if isinstance(value, str) else value
