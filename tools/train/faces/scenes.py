"""Augmentation. A scene is a tile, changed at random, that can be looked at through any view."""

import math
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import grid_sample

from edgealign.kernels.crop import WHITE
from edgealign.settings import Settings
from edgealign_tools.networks import geometry
from edgealign_tools.networks.fused import fused
from edgealign_tools.train.faces.bank import Bank, Share
from edgealign_tools.train.faces.tiles import BOX, CENTRE

# The most that a tracked face's pose and expression have changed since its last frame, in face sides.
MAX_CHANGE = 0.09


class Augment(Settings, frozen=True):
    """Shares of the samples, unless said."""

    roll_deg: Annotated[float, Meta(ge=0, le=180)] = 50  # the most; half the samples get under a third of it
    loose: Share = 0.5  # boxes shifted by up to 18% and scaled from 0.7 to 1.45
    mirror: Share = 0.5
    stretch: Annotated[float, Meta(ge=0, le=0.3)] = 0.05  # the spread of aspect and shear
    occluded: Share = 0.3
    cut: Share = 0.06  # by the picture's edge
    blurred: Share = 0.25
    noisy: Share = 0.4
    lighting: Annotated[float, Meta(ge=0, le=2)] = 1  # the strength of gamma, shadows and dimming
    tracked: Share = 0.25  # started from a shape like a previous frame's
    faceless: Share = 0.07  # no face, or one too far from its box to be found


UNCHANGED = Augment(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


class Look(NamedTuple):
    """How each scene is drawn. Its coordinates are the tile's, from the centre, before `warp`."""

    tiles: Tensor
    textures: Tensor  # for the first few scenes, which are the occluded ones
    warp: Tensor  # (N, 4): the matrix from the scene to the tile
    bounds: Tensor  # (N, 4): past these, the picture's edge repeats
    occluder: Tensor  # (N, 8): centre, a matrix to its unit shape, squareness, waviness
    texture: Tensor  # (N, 6): offset, turn, contrast, brightness
    light: Tensor  # (N, 8): slope, a shadow's normal, offset and depth, gamma, gain
    blurred: Tensor  # the numbers of those scenes
    blur: Tensor  # for each of them: along x and y, in the scene's pixels
    noise: Tensor  # for the last few scenes


class Scenes(NamedTuple):
    look: Look
    points: Tensor  # NaN where missing
    whole: Tensor  # the same, with guesses for the missing
    visible: Tensor
    shown: Tensor  # the share of the points that the augmentation leaves in view
    has_face: Tensor
    findable: Tensor  # a face near enough to its box to learn from
    boxes: Tensor  # frames
    previous: Tensor  # NaN unless tracked

    def crops(self, views: Tensor, size: int, span: float) -> Tensor:
        return _render(self.look, views, size, max(1, round(BOX / (size * span) - 0.3)))

    def camera(self, shot: geometry.Shot) -> Tensor:
        return self.crops(shot.views, shot.size, shot.span)

    def unspoiled(self) -> "Scenes":
        """The same faces with no occluder, change of light, blur or noise."""
        look, light = self.look, torch.zeros_like(self.look.light)
        light[:, -2:] = 1
        none = {name: getattr(look, name)[:0] for name in ("textures", "blurred", "blur", "noise")}
        return self._replace(look=look._replace(light=light, **none))


def draw_scenes(bank: Bank, faces: Tensor, augment: Augment) -> Scenes:
    count, device = len(faces), faces.device
    has_backgrounds = bank.store.count > bank.face_count
    others = bank.draw(count)
    textures = others
    if has_backgrounds:
        backgrounds = torch.randint(bank.face_count, bank.store.count, (count,), device=device)
        textures = torch.where(torch.rand(count, device=device) < 0.75, backgrounds, others)
    chance = torch.rand(count, device=device)
    empty = chance < augment.faceless * (0.6 if has_backgrounds else 0.3)
    tiles = bank.store.take(torch.where(empty, backgrounds, faces) if has_backgrounds else faces)
    labels = bank.points[faces], bank.visible[faces], bank.points[others], bank.mirror, bank.mean_shape
    kinds = empty, chance >= augment.faceless, textures < bank.face_count
    occluders = bank.store.take(textures[: round(augment.occluded * count)])
    return _compose(tiles, occluders, *labels, *kinds, has_backgrounds, augment)


class _Dice:
    def __init__(self, like: Tensor) -> None:
        self.count, self.device = len(like), like.device

    def between(self, low: float, high: float, columns: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, columns, device=self.device)

    def normal(self, spread: float, columns: int = 1) -> Tensor:
        return spread * torch.randn(self.count, columns, device=self.device)

    def some(self, share: float) -> Tensor:
        return self.between(0, 1) < share


def _polar(length: Tensor, angle: Tensor) -> Tensor:
    return torch.cat([length * angle.cos(), length * angle.sin()], 1)


@fused
def _compose(
    tiles: Tensor,
    textures: Tensor,
    points: Tensor,
    visible: Tensor,
    other_points: Tensor,
    mirror: Tensor,
    mean_shape: Tensor,
    empty: Tensor,
    findable: Tensor,
    texture_is_face: Tensor,
    has_backgrounds: bool,
    augment: Augment,
) -> Scenes:
    dice = _Dice(points)
    flip = torch.where(dice.some(augment.mirror), -1.0, 1.0)
    wide, shear = dice.normal(augment.stretch).exp(), dice.normal(augment.stretch * 0.6)
    warp = torch.cat([flip * wide, shear, torch.zeros_like(shear), 1 / wide], 1)
    x, y = (torch.where(flip[:, :, None] < 0, points[:, mirror], points) - CENTRE).unbind(2)
    points = torch.stack([(x - shear * y * wide) / (flip * wide), y * wide], 2)
    whole = geometry.complete(points, mean_shape)
    # Without pictures of nothing, the tile's own corners stand in for them.
    away = empty[:, None] * dice.between(-1, 1, 2) * dice.between(0, 1).square() * BOX * 0.5
    away = away if has_backgrounds else away + away.sign() * BOX * 0.8
    bounds = torch.cat([-dice.between(0.2, 0.6, 2), dice.between(0.2, 0.6, 2)], 1) * BOX
    bounds = torch.where(dice.between(0, 1, 4) < augment.cut / 4, bounds, bounds * 100)
    light = _light(dice, augment.lighting, empty)
    look = Look(
        tiles, textures, warp, bounds, _occluder(dice, len(textures)), _texture(dice, texture_is_face), light,
        *_sensor(dice, augment),
    )  # fmt: skip
    inside = ((whole >= bounds[:, None, :2]) & (whole <= bounds[:, None, 2:])).all(2)
    shown = inside & (_cover(look.occluder, *whole.unbind(2)) < 0.5) & ~empty[:, None]
    visible = shown & torch.where(flip < 0, visible[:, mirror], visible)
    lost = (~findable & ~empty)[:, None]
    tracked = dice.some(augment.tracked)
    previous = _moments_ago(whole, geometry.complete(other_points, mean_shape), mean_shape, lost)
    previous = torch.where(tracked[:, :, None], previous + away[:, None], torch.nan)
    starts = _boxes(dice, augment, away, lost), previous
    return Scenes(look, points, whole, visible, shown.float().mean(1), ~empty, findable, *starts)


def _boxes(dice: _Dice, augment: Augment, away: Tensor, lost: Tensor) -> Tensor:
    looseness = torch.where(dice.some(augment.loose), 1.0, 0.3 if augment.loose else 0.0)
    side = BOX * (dice.between(-0.36, 0.37) * looseness).exp()
    shift = dice.between(-0.18, 0.18, 2) * looseness * BOX
    roll = dice.between(-1, 1) * math.radians(augment.roll_deg) * torch.where(dice.some(0.5), 1.0, 0.3)
    turned = lost & dice.some(0.7)
    roll = torch.where(turned, dice.between(0.35, 1.65) * math.pi, roll)
    shift = torch.where(
        lost & ~turned, _polar(dice.between(0.3, 0.9) * BOX, dice.between(0, math.tau)), shift
    )
    return torch.cat([shift + away, _polar(side, roll)], 1)


def _moments_ago(whole: Tensor, other: Tensor, mean_shape: Tensor, lost: Tensor) -> Tensor:
    """Each face a frame earlier: moved, and part of the way to another face's pose and expression."""
    dice, frames = _Dice(whole), geometry.frame_of_shape(whole, mean_shape)
    own, other = geometry.to_view(whole, frames, 1), geometry.normalise(other, mean_shape)
    other = torch.where(dice.some(0.5)[:, :, None], other, mean_shape)
    apart = geometry.mean_distance(own, other)[:, None]
    change = dice.between(0, 1) * (MAX_CHANGE / apart).clamp(max=1)
    shape = torch.lerp(own, other, change[:, :, None])
    # Slides along contours and other eyelids, or a layer learns to trust its start and tracking drifts.
    shape = shape + geometry.smooth_noise(own, mean_shape) * dice.between(0, 2)[:, :, None]
    pace = torch.where(lost, 5.0, dice.between(0.15, 1.3))
    moved = _polar((dice.normal(0.05) * pace).exp(), dice.normal(0.1) * pace)
    shape = geometry.turn(shape, moved[:, 0], moved[:, 1]) + (dice.normal(0.075, 2) * pace)[:, None]
    return geometry.place(shape, frames)


def _occluder(dice: _Dice, occluded: int) -> Tensor:
    chosen = torch.arange(dice.count, device=dice.device)[:, None] < occluded
    centre = torch.where(chosen, dice.between(-0.55, 0.55, 2), 100.0) * BOX
    angle, (long, short) = dice.between(0, math.pi), (dice.between(0.15, 0.55), dice.between(0.06, 0.3))
    mask = chosen & dice.some(0.2)  # a hand or a mask, over the mouth
    centre = torch.where(mask, torch.cat([dice.normal(0.06), dice.between(0.2, 0.42)], 1) * BOX, centre)
    angle = torch.where(mask, dice.normal(0.25), angle)
    long, short = long + 0.1 * mask, torch.where(mask, short.clamp(min=0.16), short)
    rows = _polar(1 / (long * BOX), angle), _polar(1 / (short * BOX), angle + math.pi / 2)
    return torch.cat([centre, *rows, dice.between(0, 1), dice.between(0, 0.3)], 1)


def _texture(dice: _Dice, is_face: Tensor) -> Tensor:
    """A face is only used much enlarged, as skin and hair."""
    zoom = torch.where(is_face[:, None], dice.between(0.1, 0.3), dice.between(0.3, 1.2))
    contrast = dice.between(-0.3, 1.5).clamp(0, 1)
    offset, brightness = dice.between(-50, 50, 2), (1 - contrast) * dice.between(0, 1)
    return torch.cat([offset, _polar(zoom, dice.between(0, math.tau)), contrast, brightness], 1)


def _light(dice: _Dice, strength: float, empty: Tensor) -> Tensor:
    normal = _polar(dice.between(0.03, 0.5), dice.between(0, math.tau))
    depth = dice.some(0.15) * dice.between(0, 0.6) * strength
    gain = torch.where(dice.some(0.12), dice.between(-2.6, 0), dice.between(-0.4, 0.15))
    gain = torch.where(empty[:, None] & dice.some(0.1), -9.0, gain)
    offset = (normal * dice.between(-0.4, 0.4, 2) * BOX).sum(1, keepdim=True)
    gamma, slope = dice.normal(0.25 * strength).exp(), dice.normal(0.25 * strength / BOX, 2)
    return torch.cat([slope, normal, offset, depth, gamma, (gain * strength).exp()], 1)


def _sensor(dice: _Dice, augment: Augment) -> tuple[Tensor, Tensor, Tensor]:
    blurred = dice.between(0, 1)[:, 0].argsort()[: round(augment.blurred * dice.count)]
    blur = dice.between(0.4, 2.0) * dice.normal(0.3, 2).exp()
    return blurred, blur[blurred], 0.025 * dice.between(0, 1).square()[: round(augment.noisy * dice.count)]


def _columns(table: Tensor, like: Tensor) -> tuple[Tensor, ...]:
    return table.view(*table.shape, *[1] * (like.ndim - 1)).unbind(1)


def _cover(occluder: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """From 0 outside the occluder to 1 inside."""
    centre_x, centre_y, a, b, c, d, squareness, waviness = _columns(occluder, x)
    u = torch.addcmul(a * x - (a * centre_x + b * centre_y), b, y)
    v = torch.addcmul(c * x - (c * centre_x + d * centre_y), d, y)
    u, v = u.square(), torch.addcmul(v, waviness, (4 * u).sin()).square()
    return (8.5 - 8 * torch.addcmul(u + v, -squareness, torch.minimum(u, v))).clamp(0, 1)


def _shrunk(tiles: Tensor, shrink: int) -> Tensor:
    """`(N, 1, S, S)` sums over blocks."""
    side = tiles.shape[1] // shrink * shrink
    rows = tiles[:, 0:side:shrink, :side].float()
    for row in range(1, shrink):
        rows += tiles[:, row:side:shrink, :side]
    return sum((rows[..., i::shrink] for i in range(1, shrink)), rows[..., ::shrink])[:, None]


def _read(tiles: Tensor, x: Tensor, y: Tensor, shrink: int, padding: str) -> Tensor:
    if tiles.device.type == "cpu":
        return _read_with_opencv(tiles, x, y, shrink, padding)
    planes = _shrunk(tiles, shrink)
    extent = planes.shape[2] * shrink / 2
    grid = torch.stack([x, y], 1).add_(CENTRE + 0.5 - extent).div_(extent).permute(0, 2, 3, 1)
    return grid_sample(planes, grid, padding_mode=padding, align_corners=False)[:, 0].div_(255 * shrink**2)


def _read_with_opencv(tiles: Tensor, x: Tensor, y: Tensor, shrink: int, padding: str) -> Tensor:
    """On a CPU, this is five times as fast as PyTorch's sampling."""
    border = cv2.BORDER_REPLICATE if padding == "border" else cv2.BORDER_REFLECT
    xs, ys = ((along + (CENTRE + 0.5 - shrink / 2)).div_(shrink).numpy() for along in (x, y))
    result, side = np.empty(x.shape, np.uint8), tiles.shape[1] // shrink
    for tile, *maps, crop in zip(
        tiles[:, : side * shrink, : side * shrink].numpy(), xs, ys, result, strict=True
    ):
        plane = cv2.resize(tile, (side, side), interpolation=cv2.INTER_AREA) if shrink > 1 else tile
        cv2.remap(plane, maps[0], maps[1], cv2.INTER_LINEAR, crop, border)
    return torch.from_numpy(result).float().div_(255)


@fused
def _render(look: Look, views: Tensor, size: int, shrink: int) -> Tensor:
    steps = torch.arange(size, device=views.device) - (size - 1) / 2
    u, v = steps.view(1, 1, -1), steps.view(1, -1, 1)
    x0, y0, a, b = _columns(views.nan_to_num(), u)
    left, top, right, bottom = _columns(look.bounds, u)
    x, y = ((x0 + a * u) - b * v).clamp_(left, right), ((y0 + b * u) + a * v).clamp_(top, bottom)
    xx, xy, _, yy = _columns(look.warp, x)
    pixels = _read(look.tiles, (xx * x).addcmul_(xy, y), yy * y, shrink, "border")
    if occluded := len(look.textures):
        _occlude(pixels[:occluded], look, x[:occluded], y[:occluded])
    slope_x, slope_y, normal_x, normal_y, offset, depth, gamma, gain = _columns(look.light, x)
    shade = (normal_x * x).addcmul_(normal_y, y).sub_(offset).clamp_(0, 1).mul_(-depth * gain).add_(gain)
    pixels = pixels.add_(1e-4).log_().mul_(gamma).addcmul_(slope_x, x).addcmul_(slope_y, y)
    pixels = pixels.exp_().mul_(shade).clamp_(max=1)
    blurred = look.blurred
    blur_x, blur_y = _columns(look.blur / torch.hypot(a, b)[blurred, 0], x)
    pixels[blurred] = _blur(_blur(pixels[blurred], blur_x, 2), blur_y, 1)
    grain = torch.rand(len(look.noise), size, size, device=views.device).sub_(0.5)
    pixels[len(pixels) - len(grain) :].addcmul_(grain, look.noise[:, :, None] * (math.sqrt(12) / shrink))
    return pixels.clamp_(0, 1).mul_(WHITE).round_()


def _occlude(pixels: Tensor, look: Look, x: Tensor, y: Tensor) -> None:
    dx, dy, cos, sin, contrast, brightness = _columns(look.texture[: len(x)], x)
    texture = _read(look.textures, dx + cos * x - sin * y, dy + sin * x + cos * y, 1, "reflection")
    pixels.lerp_(texture.mul_(contrast).add_(brightness), _cover(look.occluder[: len(x)], x, y))


def _blur(pixels: Tensor, sigma: Tensor, axis: int) -> Tensor:
    size = pixels.shape[axis]
    edges = [pixels.narrow(axis, at, 1) for at in (0, size - 1)]
    padded = torch.cat([edges[0]] * 3 + [pixels] + [edges[1]] * 3, axis)
    weights = [torch.exp(-(tap**2) / (2 * sigma.square() + 1e-6)) for tap in (1, 2, 3)]
    norm = 1 + 2 * (weights[0] + weights[1] + weights[2])
    result = pixels / norm
    for tap, weight in enumerate(weights, 1):
        result.addcmul_(
            padded.narrow(axis, 3 - tap, size) + padded.narrow(axis, 3 + tap, size), weight / norm
        )
    return result
