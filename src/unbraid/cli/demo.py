"""``unbraid demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import unbraid
from unbraid.cli.options import check_output, make_folder
from unbraid.cli.results import show_validation
from unbraid.cli.show import note, progress_bar

_WORD = "UNBRAID"
# For each row of the sheet, the letter, typeface and rotation of the image that lends its look.
_DONORS = [
    ("K", "sans bold", 0),
    ("S", "serif", 0),
    ("E", "serif bold italic", 0),
    ("G", "mono", 15),
    ("H", "STIX bold", -15),
    ("P", "sans oblique", 30),
]


def demo(
    out: Annotated[Path, Option(help="The folder for the model, a sheet and a report.")] = Path(
        "unbraid-demo"
    ),
    max_steps: Annotated[int | None, Option(help="Steps to train for.")] = None,
) -> None:
    """Separate letter, typeface and rotation in under two minutes, with no download."""
    from unbraid.evaluation.grids import swap_grid
    from unbraid.evaluation.sheets import draw_grid
    from unbraid.io.letters import NEW_TYPEFACES, letters
    from unbraid.storage import atomic_write

    make_folder(out)
    paths = [out / name for name in ("letters.unbraid", "swaps.png", "report.html")]
    for path in paths:
        check_output(path)
    model_path, sheet_path, report_path = paths

    data = letters()
    counts = ", ".join(f"{count} {name}s" for name, count in data.labels.nunique().items())
    note(f"Drew {len(data)} images: {counts}")
    # Every letter is known, typefaces are what will be new, and no camera took these.
    is_new = data.labels.typeface.isin(NEW_TYPEFACES).to_numpy()
    model = unbraid.Disentangler(
        subject="typeface", keep_intensity=True, max_steps=max_steps, random_state=0
    )
    with progress_bar() as callback:
        model.fit(data[~is_new], callback=callback)
    model.save(model_path)
    show_validation(model)

    sources = data[[data.names.index(f"{letter}/sans/0") for letter in _WORD]]
    donors = data[[data.names.index("/".join(map(str, donor))) for donor in _DONORS]]
    unseen = dict.fromkeys(NEW_TYPEFACES, "\n(held out)")
    headings = [f"{face}\n{rotation}°{unseen.get(face, '')}" for _, face, rotation in _DONORS]
    figure = draw_grid(swap_grid(model, sources, donors, ["typeface", "rotation"], headings))
    with atomic_write(sheet_path) as file:
        figure.savefig(file, format="png")

    result = unbraid.evaluate(model, data[is_new])
    result.to_html(report_path, model_name=model_path.name, data_name="typefaces that it never saw")
    print(result.verdict.headline)
    found = result.factors["typeface"]
    print(
        f"On typefaces that it never saw, the threshold passes {found.true_accepts:.0%} of the "
        f"matches and {found.false_accepts:.1%} of the others."
    )
    note(f"Saved {model_path} and {sheet_path}. Open the report: {report_path.resolve().as_uri()}")
