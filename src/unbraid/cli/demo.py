"""``unbraid demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import unbraid
from unbraid.cli.options import check_output
from unbraid.cli.show import note, progress_bar, show_validation
from unbraid.errors import InputError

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
    out: Annotated[Path, Option(help="The folder for the model and the sheet.")] = Path(
        "unbraid-demo"
    ),
    max_steps: Annotated[int, Option(help="Steps to train for.")] = 2500,
) -> None:
    """Separate letter, typeface and rotation in about two minutes, with no download."""
    from unbraid.data.letters import letters
    from unbraid.evaluation.grids import swap_grid
    from unbraid.evaluation.sheets import draw_grid
    from unbraid.storage import atomic_write

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}.") from error
    model_path, sheet_path = out / "letters.unbraid", out / "swaps.png"
    check_output(model_path)
    check_output(sheet_path)

    data = letters()
    counts = ", ".join(f"{count} {name}s" for name, count in data.labels.nunique().items())
    note(f"Drew {len(data)} images: {counts}")
    # Every letter is known and typefaces are what will be new. Clean glyphs need little noise and
    # no augmentation. The point is what the machine draws from codes alone, so it sits on pixels,
    # nothing is erased, and the swap loss weighs more than usual.
    model = unbraid.Disentangler(
        groups={"letter": 64, "typeface": 48, "rotation": 16},
        subject="typeface",
        features="pixels",
        erase=False,
        objectives={"likelihood": 0.5, "contrastive": 1, "swap": 30},
        n_components=256,
        n_factors=512,
        augment=False,
        noise=0.3,
        learning_rate=6e-3,
        max_steps=max_steps,
        random_state=0,
    )
    with progress_bar() as callback:
        model.fit(data, callback=callback)
    model.save(model_path)
    show_validation(model)

    sources = data[[data.names.index(f"{letter}/sans/0") for letter in _WORD]]
    donors = data[[data.names.index("/".join(map(str, donor))) for donor in _DONORS]]
    unseen = dict.fromkeys(model.held_out_subjects_, "\n(held out)")
    headings = [f"{face}\n{rotation}°{unseen.get(face, '')}" for _, face, rotation in _DONORS]
    figure = draw_grid(swap_grid(model, sources, donors, ["typeface", "rotation"], headings))
    with atomic_write(sheet_path) as file:
        figure.savefig(file, format="png")
    note(f"Saved {model_path}. Open {sheet_path} to see the swaps.")
