"""``unbraid explore``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.reading import read_data, reads, visits
from unbraid.cli.show import note


@reads("factors")
def explore(
    context: Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A model, or a gallery.")],
    data: Annotated[
        Path | None,
        Argument(metavar="DATA", help="A folder or an array file. A gallery has its own."),
    ] = None,
    encounter: options.Visit = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8642,
) -> None:
    """Try a model on some images, or review new ones against a gallery, in a local page."""
    from unbraid.catalogue.loading import open_gallery
    from unbraid.explorer import create_app, serve

    is_gallery = options.is_gallery(model)
    stored = open_gallery(model) if is_gallery else options.open_model(model)
    estimator = stored.model if isinstance(stored, unbraid.Gallery) else stored
    dataset = None if data is None else read_data(context, estimator)
    app = create_app(stored, dataset, encounters=visits(dataset, encounter) if dataset else None)

    def announce(address: str) -> None:
        note("Open this address in a browser. Ctrl-C stops the explorer.")
        review = [f"{address}review.html#key={app.state.key}"] * is_gallery
        print(*(review if review and data else [address, *review]), sep="\n", flush=True)

    serve(app, port, announce)
