"""The JSON routes, and the page that calls them."""

import base64
import mimetypes
import secrets
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import numpy as np
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from numpy.typing import ArrayLike, NDArray
from starlette.exceptions import HTTPException

from unbraid.catalogue import Gallery
from unbraid.catalogue.review import Review
from unbraid.catalogue.subjects import encounters_of
from unbraid.data import Dataset
from unbraid.errors import InputError
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.sheets import printable
from unbraid.explorer import requests, review_routes
from unbraid.explorer.collection import Collection
from unbraid.explorer.finding import matching
from unbraid.explorer.guard import MAX_UPLOAD_BYTES, guard, refusal
from unbraid.explorer.uploads import MAX_UPLOAD_PIXELS, read_upload
from unbraid.explorer.worker import noting
from unbraid.io.pictures import as_png

_Model = TypeVar("_Model")


def create_app(
    model: Disentangler | Matcher | Gallery,
    data: Dataset | None = None,
    *,
    encounters: ArrayLike | None = None,
) -> FastAPI:
    """The explorer of these images under this model, for any ASGI server.

    A `Gallery` brings its model, names the subject of an image, and needs no ``data``. Its
    review page, at ``review.html#key=`` and ``app.state.key``, asks who is in ``data``, by
    ``encounters`` as `Gallery.identify` takes them. Decisions are made in that very gallery.
    """
    # FastAPI's pages of documentation load scripts from the web, so only its schema is kept.
    app = FastAPI(title="unbraid", version=version("unbraid"), docs_url=None, redoc_url=None)
    app.state.collection = Collection(model, data)
    app.state.run = secrets.token_hex(8)  # A page sends it back: its rows mean nothing to another.
    app.state.key, app.state.review = secrets.token_urlsafe(16), None
    if isinstance(model, Gallery):
        when = encounters_of(None, encounters, len(data)) if data else []
        app.state.review = Review(model, data, when)
    app.middleware("http")(guard)
    for kind in (InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)
    app.include_router(api)
    app.include_router(review_routes.api)
    # Windows' registry may give other types, which browsers refuse for modules and styles.
    for media_type, suffix in (("text/javascript", ".js"), ("text/css", ".css")):
        mimetypes.add_type(media_type, suffix)
    app.mount("/", StaticFiles(packages=[("unbraid.explorer", "static")], html=True))
    return app


def _collection(request: Request) -> Any:
    return request.app.state.collection


api = APIRouter(prefix="/api")
Images = Annotated[Collection, Depends(_collection)]


@api.get("/model")
def describe(images: Images, request: Request) -> dict[str, Any]:
    """What the model can do."""
    model = images.model
    return {
        "kind": type(model).__name__,
        "factors": images.factors,
        "default_factor": model.factor_name(None),
        "values": images.values,
        "ranges": images.ranges,
        "thresholds": {name: each.threshold for name, each in model.calibration_.items()},
        "draws": model.draws_,
        "shape": model.input_format_.shape,
        "n_images": len(images.array),
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "max_upload_pixels": MAX_UPLOAD_PIXELS,
        "gallery": images.describe_gallery(),
        "run": request.app.state.run,
    }


@api.get("/images")
def browse(
    images: Images,
    q: str = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> dict[str, Any]:
    """The rows whose names and labels hold every word of ``q``, exact matches first."""
    found = matching(images.entries, q)
    return {"total": len(found), "images": found[offset : offset + limit]}


@api.get("/images/{row}.png")
def picture(images: Images, row: int) -> Response:
    """One row, as the model sees it."""
    return Response(images.png(images.image(requests.Source(row=row))), media_type="image/png")


@api.post("/preview")
def preview(images: Images, body: requests.One) -> dict[str, str]:
    """An upload, as the model sees it."""
    return _drawing(images, images.image(body.image))


@api.post("/upload")
def upload(images: Images, body: requests.Upload) -> dict[str, Any]:
    """The same, with any doubts about how the file was read."""
    batch, notes = read_upload(body.data, images.model.input_format_, whole=images.model.keypoints_)
    png = as_png(np.asarray(batch[0])) if images.model.keypoints_ else images.png(batch)
    return {**_picture(png), "notes": notes}


@api.post("/encode")
def encode(images: Images, body: requests.One) -> dict[str, Any]:
    """Each group's code."""
    codes = _model(images, Disentangler).encode(images.image(body.image))
    return {"codes": {name: code[0].tolist() for name, code in codes.items()}}


@api.post("/verify")
def verify(images: Images, body: requests.Verify) -> dict[str, Any]:
    """Whether two images match in a factor."""
    a, b = images.image(body.a, whole=True), images.image(body.b, whole=True)
    (verdict,) = images.model.verify(a, b, body.factor, threshold=body.threshold).to_dicts()
    return verdict


@api.post("/search")
def search(images: Images, body: requests.Search) -> dict[str, Any]:
    """The nearest rows in a factor."""
    return images.search(body.image, body.factor, body.k)


@api.post("/swap")
def swap(images: Images, body: requests.Swap) -> dict[str, str]:
    """A, with each factor in ``shares`` moved that far towards B."""
    a, b = images.image(body.a), images.image(body.b)
    return _drawing(images, _model(images, Disentangler).blend(a, b, body.shares))


@api.post("/edit")
def edit(images: Images, body: requests.Edit) -> dict[str, str]:
    """An image, with each factor in ``values`` set to that value."""
    model = _model(images, Disentangler)
    return _drawing(images, model.edit(images.image(body.image), body.values, body.strength))


@api.post("/identify")
def identify(images: Images, body: requests.Identify) -> dict[str, Any]:
    """Which of the gallery's subjects an image shows, if any."""
    if (gallery := images.gallery) is None:
        raise InputError("This needs the explorer to be started on a gallery.")
    query, rate = images.image(body.image, whole=True), body.false_match_rate
    found, notes = noting(lambda: gallery.identify(query, false_match_rate=rate, k=body.k))
    (verdict,) = found.to_dicts()
    candidates = []
    for each in verdict["candidates"]:
        small = gallery.thumbnails([each["image"]])[0] if gallery.has_thumbnails else None
        candidates.append(_printable(each) | ({} if small is None else _picture(as_png(small))))
    return _printable(verdict) | {"candidates": candidates, "notes": notes}


@api.get("/map")
def map_of(images: Images, factor: str | None = None) -> dict[str, Any]:
    """The rows, or a sample of them, as points in a plane. Those alike in a factor lie close."""
    name = images.model.factor_name(factor)
    return {"factor": name, "points": images.points(name)}


@api.get("/audit")
def audit(images: Images) -> dict[str, Any]:
    """The worst of the likely wrong labels, labels that are one subject, and duplicates."""
    return images.suspects


@api.post("/analogy")
def analogy(images: Images, body: requests.Analogy) -> dict[str, str]:
    """C, changed as A changed into B."""
    inputs = map(images.image, (body.a, body.b, body.c))
    return _drawing(images, _model(images, Matcher).analogy(*inputs))


def _model(images: Collection, kind: type[_Model]) -> _Model:
    if not isinstance(images.model, kind):
        raise InputError(f"This needs a {kind.__name__}, not a {type(images.model).__name__}.")
    return images.model


def _drawing(images: Collection, batch: NDArray[Any]) -> dict[str, str]:
    return _picture(images.png(batch))


def _picture(png: bytes) -> dict[str, str]:
    return {"data": base64.b64encode(png).decode()}


def _printable(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: printable(x) if isinstance(x, str) else x for key, x in fields.items()}


def _explain(_: Request, error: Exception) -> Response:
    """Every refusal has one shape, and none echoes an upload."""
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if not isinstance(error, InputError | RequestValidationError):
        return refusal(500, f"The explorer failed: {type(error).__name__}. See its terminal.")
    message = str(error)
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        message = "; ".join(faults)
    return refusal(400, printable(message))
