"""From one condition to another: move the picture's own pixels, and predict what they lack."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from unbraid.imaging import blur, high_pass, pixel_centres, warp
from unbraid.renderers.change import Change
from unbraid.renderers.morph import settings
from unbraid.renderers.morph.appearance import Appearance
from unbraid.renderers.morph.correspondence import correspond
from unbraid.renderers.morph.flow import compose, invert

_DARK = 0.05
_FLAT = 1e-5  # the variance of a plain background


class Transition(NamedTuple):
    """What two conditions alone decide: maps over the target's template, most for each view."""

    flows: Tensor  # (views, 2, H, W)
    shares: Tensor  # which view shows each place better; they sum to one
    copied: Tensor  # the part of that share in which the pixels serve as they are
    exact: Tensor  # how surely it is the same surface, so that its detail carries over
    contrast: Tensor  # by how much that detail grows
    active: Tensor  # (1, 1, H, W): zero where nothing has to change
    creases: Tensor  # (1, C, H, W): the target's detail that no warp supplies
    placement: Tensor | None  # of a local change: from the target's template to the source's
    is_rotation: bool

    @classmethod
    def between(cls, source: Appearance, target: Appearance, in_part: bool) -> Self:
        flows, correlation, drift, is_rotation = correspond(source, target, in_part)
        unit, difference = _unit(flows), target.template - warp(source.template, flows)
        spread, drawing = _variance(target), source.drawing
        exact = _ramp(blur(correlation, 4 * unit), *drawing.same_surface)
        contrast = (spread / warp(_variance(source), flows)).sqrt().clamp(max=2)
        mismatch = _energy(high_pass(difference, drawing.detail * unit), drawing) / spread
        cost = drawing.mismatch * blur(mismatch, 1.5 * unit)
        cost = cost * (1 + (0 if drift is None else drawing.local_strictness) * exact)
        cost = cost + drawing.tone_mismatch * (1 - exact) * _energy(difference, drawing) / spread
        cost = cost + drawing.strain * blur(_strain(flows), 3 * unit)
        shares = blur((30 * correlation - 2 * cost.clamp(max=3)).softmax(0), 1.5 * unit)
        copied, creases = shares / (1 + cost**4), high_pass(difference[:1], drawing.tone * unit)
        creases = creases * copied[:1] * exact[:1]
        whole = cls(
            flows, shares, copied, exact, contrast, 0 * spread + 1, creases, None, is_rotation
        )
        if drift is None:
            return whole

        # The camera or the subject may have shifted as well, which is no part of a local change.
        # What remains counts among places that surely correspond, and that both pictures show.
        remaining = _energy(
            target.template - warp(source.template, drift.expand_as(flows)), drawing
        )
        remaining = blur(remaining / (spread + spread.mean()), 4 * unit)
        remaining *= _ramp(blur(correlation, 10 * unit), *drawing.same_surface)
        remaining *= _ramp(
            1 - (pixel_centres(flows.shape[2:], flows) + drift).abs().amax(1), 0.05, 0.2
        )
        peak = float(remaining.max()) + 1e-9
        active = _ramp(remaining / peak, *drawing.local_region)
        if peak < drawing.local_peaks[0] or active.mean() > drawing.local_area:
            return whole
        emphasis = drawing.local_emphasis * min(1, drawing.local_peaks[1] / peak)
        drift = blur(flows, drawing.drift * unit)
        return whole._replace(
            exact=exact / (1 + (cost / 2) ** 2),
            active=active,
            creases=creases + emphasis * high_pass(difference, drawing.tone * unit),
            placement=compose(emphasis * (flows - drift), -drift),
        )

    def change(self, pictures: Tensor, source: Appearance, target: Appearance) -> Change:
        if self.is_rotation:
            return Change.adding(0 * pictures)._replace(
                flow=self.flows.expand(len(pictures), -1, -1, -1)
            )
        unit, shape, drawing = _unit(self.flows), source.align(pictures), source.drawing
        coefficients = source.read(warp(pictures, shape, "bicubic"), shape)
        if self.placement is not None:
            shape = new_shape = blur(shape, 1.5 * unit)
        else:
            new_shape = self._shape(
                shape, source.shape(coefficients), target.shape(coefficients), drawing
            )
        back = invert(new_shape)  # from the target's template to the new picture
        slip = compose(new_shape, back)  # what that fails to undo
        back = back if self.placement is None else compose(self.placement, back)
        explained = source.texture(coefficients)
        predicted = warp(target.texture(coefficients), back, "bicubic")
        active, tone = warp(self.active, back), drawing.tone * unit
        sharpening = drawing.sharpening * high_pass(predicted, 1.0)

        tones = (blur(x, tone).clamp(min=_DARK) for x in (predicted, warp(target.template, back)))
        offset = warp(self.creases, back, "bicubic") * torch.div(*tones) ** drawing.crease_tone
        flows, gains = [], []
        maps = torch.cat([self.shares, self.copied, self.exact, self.contrast], 1)
        for view, flow in enumerate(self.flows.split(1)):
            share, copied, exact, contrast = warp(maps[view, None], back).split(1, dim=1)
            to_template = compose(flow, back)
            flows.append(active * (compose(shape, to_template) - (0 if view else exact * slip)))
            own = warp(pictures, flows[-1], "bicubic")
            usual = warp(explained, to_template, "bicubic")
            # Where pixels are not copied, the prediction stands, with what it misses of the source.
            guessed = sharpening + drawing.tone_carried * contrast.clamp(max=1) * blur(
                own - usual, tone
            )
            offset += (share - copied) * (predicted + guessed.lerp(-contrast * usual, exact))
            offset += copied * exact * blur(predicted - usual, tone)
            gains.append(copied + (share - copied) * exact * contrast)
        gain, mirrored_gain = 1 + active * (gains[0] - 1), active * sum(gains[1:])
        return Change(flows[0], gain, flows[-1], mirrored_gain, active * offset)

    def _shape(
        self, own: Tensor, explained: Tensor, predicted: Tensor, drawing: settings.Drawing
    ) -> Tensor:
        """The shape in the target: as predicted, with what the prediction misses carried over."""
        unit, total = _unit(own), 0 * predicted
        centres = pixel_centres(own.shape[2:], own).flatten(1)
        for flow, share, exact in zip(self.flows, self.shares, self.exact, strict=True):
            # A shape is made of vectors, which turn as the flow does.
            left, _, right = torch.linalg.svd((centres + flow.flatten(1)) @ centres.T)
            whole, known = (
                torch.einsum("ij,nihw->njhw", left @ right, warp(each, flow[None]))
                for each in (own, explained)
            )
            guess = predicted + drawing.shape_carried * blur(whole - known, 2 * unit)
            total += blur(share, 2 * unit) * guess.lerp(whole, exact)
        return total


def _energy(images: Tensor, drawing: settings.Drawing) -> Tensor:
    return blur(images.square().mean(1, keepdim=True), drawing.detail * _unit(images))


def _variance(appearance: Appearance) -> Tensor:
    """Of the detail at each place, over the subjects."""
    drawing = appearance.drawing
    detail = high_pass(appearance.textures, drawing.detail * _unit(appearance.textures))
    return _energy(detail.flatten(0, 1)[None], drawing) * len(detail) + _FLAT


def _strain(flows: Tensor) -> Tensor:
    """How far each view's flow is from rigid, at each place."""
    height, width = size = flows.shape[2:]
    places = (flows + pixel_centres(size, flows)) * flows.new_tensor([width, height])[:, None, None]
    down, across = torch.gradient(places / 2, dim=(2, 3))
    area = across[:, :1] * down[:, 1:] - across[:, 1:] * down[:, :1]
    area[1:] *= -1
    return (across.square() + down.square()).sum(1, keepdim=True) - 2 * area + (area - 1).square()


def _unit(maps: Tensor) -> float:
    """A pixel of the settings. It shrinks more slowly than the picture, to stay near a real one."""
    return float((max(maps.shape[2:]) / settings.MAX_SIDE) ** 0.5)


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
