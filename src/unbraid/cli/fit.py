"""``unbraid fit``."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import unbraid
from unbraid.cli import options
from unbraid.cli.distributed import joined_world
from unbraid.cli.reading import FORMAT, read_data, reading, reads
from unbraid.cli.results import show_forecast, show_renderer, show_validation, suggest_pretrained
from unbraid.cli.show import describe_data, note, progress_bar
from unbraid.errors import InputError, LostProcessError, check_choice

if TYPE_CHECKING:
    from unbraid.training import World

_MODELS = ("disentangler", "matcher")


def _usual(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text)


def _model(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Model")


def _disentangler(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Disentangler only")


def _matcher(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Matcher only")


def _training(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Training")


@reads("pairs", "factors", *FORMAT)
def fit(
    context: typer.Context,
    data: options.Data,
    out: Annotated[Path, typer.Option(help="Where to save the model.")],
    encounter: options.Encounter = None,
    features: Annotated[
        str | None, _usual("The first layer: conv, pretrained, pixels, rbm, omp, or a hub model.")
    ] = None,
    subject: Annotated[str | None, _usual("The factor whose values will be new in use.")] = None,
    nuisance: Annotated[str | None, _usual("Factors to take out, as a batch: a,b.")] = None,
    continuous: Annotated[str | None, _usual("Factors that are numbers: a,b.")] = None,
    max_steps: Annotated[int | None, _usual("Steps to train for; 0 for the closed form.")] = None,
    image_size: Annotated[str | None, _usual("64, or height x width: 64x48.")] = None,
    model: Annotated[str | None, _usual("disentangler, the default, or matcher.")] = None,
    resume: Annotated[bool, _usual("Go on from an interrupted run.", "--resume")] = False,
    random_state: Annotated[int, _usual("The seed.", "--seed", "--random-state")] = 0,
    groups: Annotated[str | None, _disentangler("Units per group: a=200,b=30.")] = None,
    preset: Annotated[str | None, _model("default or paper.")] = None,
    visible: Annotated[str | None, _disentangler("gaussian or binary units.")] = None,
    n_components: Annotated[int | None, _model("Principal components to keep.")] = None,
    three_way: Annotated[
        bool | None, _disentangler("Whether the groups interact.", "--three-way/--two-way")
    ] = None,
    n_factors: Annotated[int | None, _model("Factors of the three-way weights.")] = None,
    additive: Annotated[str | None, _disentangler("The groups with additive weights: a,b.")] = None,
    label_units: Annotated[str | None, _disentangler("softmax or binary.")] = None,
    sweeps: Annotated[int | None, _disentangler("Sweeps of mean field.")] = None,
    factor: Annotated[str | None, _matcher("What matching images have in common.")] = None,
    n_hidden: Annotated[int | None, _matcher("Units of the relation code.")] = None,
    symmetric: Annotated[bool | None, _matcher("Hold each filter pair in both orders.")] = None,
    transformation: Annotated[
        str | None,
        _matcher("Make pairs: affine, or rotate=45,shift.", "--transform", "--transformation"),
    ] = None,
    stacked_units: Annotated[int | None, _matcher("Units of a second layer.")] = None,
    objectives: Annotated[
        str | None, _training("Terms and weights: likelihood=1,sparsity=2.")
    ] = None,
    keep_intensity: Annotated[
        bool | None, _model("Brightness and colour are measurements.")
    ] = None,
    augment: Annotated[str | None, _training("none, mirror, or shift=0.05,rotate=10.")] = None,
    noise: Annotated[float | None, _training("Noise on the visible units.")] = None,
    subject_noise: Annotated[
        float | None, _disentangler("Share of steps on made-up subjects.")
    ] = None,
    gibbs_steps: Annotated[int | None, _training("The k of CD-k.")] = None,
    persistent: Annotated[bool | None, _disentangler("Keep the chains between steps.")] = None,
    temperature: Annotated[float | None, _disentangler("Of the contrastive objective.")] = None,
    margin: Annotated[float | None, _disentangler("Of the manifold objective.")] = None,
    sparsity_target: Annotated[float | None, _training("Of the sparsity objective.")] = None,
    batch_size: Annotated[int | None, _training("Images, or pairs, in each step.")] = None,
    learning_rate: Annotated[float | None, _training("AdamW's highest rate.")] = None,
    weight_decay: Annotated[float | None, _training("AdamW's decay.")] = None,
    erase: Annotated[bool | None, _disentangler("Erase the other factors from each code.")] = None,
    drawing_steps: Annotated[
        int | None, _disentangler("0 for no renderer, or a painter's steps.")
    ] = None,
    validation_fraction: Annotated[float | None, _training("Share of subjects held out.")] = None,
    false_accept_rate: Annotated[float | None, _training("What verify is calibrated to.")] = None,
    warm_start: Annotated[Path | None, _training("A model to go on training.")] = None,
    checkpoint_seconds: Annotated[float, _training("The time between checkpoints.")] = 30,
    device: Annotated[str | None, _training("cpu, cuda, mps or auto.")] = None,
    precision: Annotated[str | None, _training(options.PRECISION)] = None,
) -> None:
    """Learn a code for each factor, or what makes a pair match, and show how well it works."""
    with joined_world() as world:
        given = reading(context)
        inputs = data, *(Path(given[name]) for name in ("labels", "pairs") if name in given)
        world.on_rank_zero(lambda: options.check_output(out, *inputs))
        estimator = _estimator(model, warm_start, context)
        if warm_start and given.keys() & {*FORMAT}:
            raise InputError("--warm-start keeps the model's --columns, --pixel-range and --pad.")
        # The factors that these settings name are labels, whatever else is chosen.
        named = [*(options.names(nuisance) or []), *(options.names(continuous) or [])]
        own: dict[str, Any] = {"factors": given.get("factors") and [*given["factors"], *named]}
        if not warm_start:
            own |= {"subject": subject or factor, "image_size": estimator.image_size}
            kept_out = (f"!{name}" for name in [*named, *filter(None, [encounter])])
            own["columns"] = [*given.get("columns", []), *kept_out]
        if options.is_gallery(data):
            dataset = options.open_as(unbraid.Gallery, data).to_dataset()
        else:
            dataset = read_data(context, estimator if warm_start else None, world=world, **own)
        note(describe_data(unbraid.inspect(dataset, encounter), dataset))
        with _checkpoint(out, resume, checkpoint_seconds, world) as checkpoint:
            with progress_bar() as callback:
                estimator.fit(dataset, callback=callback, checkpoint=checkpoint)
            if world.leads:
                estimator.set_params(warm_start=False).save(out)
        show_validation(estimator)
        show_forecast(estimator)
        show_renderer(estimator)
        suggest_pretrained(estimator)
        note(f"Saved {out}")
        if dataset.rules.cropped:
            note("It takes images that are cropped in the same way. `unbraid crop` makes them.")


@contextmanager
def _checkpoint(
    out: Path, resume: bool, seconds: float, world: "World"
) -> Iterator["unbraid.Checkpoint"]:
    """A file beside the model, which goes once the model is safe."""
    path = out.with_name(f"{out.name}.checkpoint")
    world.on_rank_zero(lambda: options.check_output(path))
    if resume:
        note(f"Resuming from {path}" if path.exists() else f"There is no {path}; starting afresh.")
    elif path.exists():
        raise InputError(
            f"{path} holds an interrupted fit. Add --resume to go on from it, or delete it to "
            "start afresh."
        )
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield unbraid.Checkpoint(path, resume, seconds)
    except (KeyboardInterrupt, SystemExit, LostProcessError):
        note("Stopped. To go on, give the same command with --resume.")
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)
    if world.leads:
        path.unlink(missing_ok=True)


def _estimator(
    model: str | None, earlier: Path | None, context: typer.Context
) -> "unbraid.Disentangler | unbraid.Matcher":
    """The model with the settings that were given. One that it lacks must not pass in silence."""
    estimators: dict[str, unbraid.Disentangler | unbraid.Matcher]
    estimators = {"disentangler": unbraid.Disentangler(), "matcher": unbraid.Matcher()}
    if earlier is not None:
        stored = options.open_model(earlier)
        if model not in (None, kind := type(stored).__name__.lower()):
            raise InputError(f"{earlier} holds a {kind}, and --model is {model}.")
        model, estimators[kind] = kind, stored
    check_choice("model", model := model or _MODELS[0], _MODELS)
    estimator, given = estimators.pop(model), context.params | {"warm_start": earlier is not None}
    own, (other,) = estimator.get_params(), estimators
    for option in context.command.params:
        name = str(option.name)
        if name in estimators[other].get_params() and name not in own and given[name] is not None:
            raise InputError(f"{option.opts[0]} is a setting of --model {other}, not of {model}.")
    estimator.set_params(**{n: _parse(n, given[n]) for n in own if given[n] is not None})
    return estimator


def _parse(name: str, value: Any) -> Any:
    """The estimator's form of a setting that the command line takes as text."""
    match name:
        case "groups":
            return options.assignments("--groups", value, bare=None)
        case "additive" | "continuous" | "nuisance":
            return options.names(value)
        case "augment":
            return value != "none" and options.assignments("--augment", value, bare=True)
        case "transformation":
            return value != "none" and options.assignments("--transform", value, bare=True)
        case "objectives":
            return _objectives(value)
        case "image_size":
            sides = [side.strip() for side in value.lower().split("x")]
            if not all(side.isdecimal() for side in sides):
                raise InputError(f"--image-size takes 64 or 64x48; got {value!r}.")
            return int(sides[0]) if len(sides) == 1 else tuple(map(int, sides))
    return value


def _objectives(text: str) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for key, weight in options.assignments("--objectives", text, bare=1.0).items():
        term, _, group = key.partition(":")
        if term in weights and not (group and isinstance(weights[term], dict)):
            raise InputError(f"--objectives gives {term!r} for all groups and for single ones.")
        weights[term] = weights.get(term, {}) | {group: weight} if group else weight
    return weights
