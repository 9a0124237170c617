"""One HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

import cv2
import numpy as np

from edgealign_tools.data.labels import tight_box
from edgealign_tools.data.sheet import GREEN, ORANGE, Tile, read_grey
from edgealign_tools.evaluate import charts
from edgealign_tools.evaluate.outcomes import Outcome
from edgealign_tools.evaluate.results import DetectorScore, Result, Score
from edgealign_tools.evaluate.scores import AlignerScore
from edgealign_tools.evaluate.tables import cells, grid, may_be_trained_on

_TILE = 256
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>edgealign evaluation</title><link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1140px;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; padding-top: 1rem; border-top: 2px solid #d8dde4 }
h3 { margin-bottom: .3rem }
p, figcaption { color: #566070; margin: .3rem 0 }
.table { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e6e9ee }
th:first-child { text-align: left; font-weight: normal; padding-left: 0 }
.key { display: inline-block; width: .8em; height: .8em; border-radius: 50%; margin-right: .35em }
.charts, .faces { display: grid; gap: .8rem; margin-top: .8rem }
.charts { grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)) }
.faces { grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)); font-size: 13px }
figure { margin: 0 } img { width: 100%; display: block }
</style></head><body><h1>edgealign evaluation</h1>"""


def render_report(results: Sequence[Result]) -> str:
    colors = charts.colors_for(result.model for result in results)
    names = list(dict.fromkeys(name for result in results for name in result.scores))
    parts = [_HEAD, _table({result.model: _overview(result) for result in results}, colors)]
    parts.append("<p>Times are medians of calls on the machine that made this report.</p>")
    links = (f'<a href="#set-{index}">{escape(name)}</a>' for index, name in enumerate(names))
    parts.append(f"<p>Sets: {' · '.join(links)}</p>")
    for index, name in enumerate(names):
        parts.append(f'<h2 id="set-{index}">{escape(name)}</h2>')
        if may_be_trained_on(name):
            parts.append("<p>This is not a test set: a model may have been trained on it.</p>")
        parts += _set_section({r.model: r.scores[name] for r in results if name in r.scores}, colors)
    return "\n".join([*parts, "</body></html>\n"])


def _overview(result: Result) -> dict[str, str]:
    column = {"Kind": result.kind, "Backend": result.backend, "File, MB": f"{result.file_bytes / 1e6:.2f}"}
    column["Median call, ms"] = (
        f"{np.median([score.figures.median_ms for score in result.scores.values()]):.3f}"
    )
    for name, score in result.scores.items():
        label, value = next(cell for cell in cells(score.figures).items() if "%" in cell[0])
        column[f"{name}: {label[0].lower()}{label[1:]}"] = value
    return column


def _set_section(scores: Mapping[str, Score], colors: Mapping[str, str]) -> list[str]:
    aligners = {model: score for model, score in scores.items() if isinstance(score, AlignerScore)}
    detectors = {model: score for model, score in scores.items() if isinstance(score, DetectorScore)}
    parts = []
    if aligners:
        parts.append(_table({model: cells(score.figures) for model, score in aligners.items()}, colors))
        parts.append(
            _figures(
                "charts",
                _chart(
                    charts.cumulative_error(aligners, colors), "Cumulative error; failures lie past the dots."
                ),
                _chart(charts.point_errors(aligners, colors), "Error for each point."),
                _chart(
                    charts.calibration(aligners, colors), "Confidence calibration. The diagonal is ideal."
                ),
            )
        )
    for model, score in aligners.items():
        parts.append(f"<h3>The worst faces of {escape(model)}</h3>")
        parts.append("<p>Labels are green and the model's points orange, joined by a line.</p>")
        parts.append(_figures("faces", *(_worst_face(*worst) for worst in score.worst)))
    if detectors:
        parts.append(_table({model: cells(score.figures) for model, score in detectors.items()}, colors))
        parts.append(
            _figures("charts", _chart(charts.recall(detectors, colors), "Recall against false finds."))
        )
    return parts


def _table(columns: Mapping[str, Mapping[str, str]], colors: Mapping[str, str]) -> str:
    """A column for each model, headed by its colour in the charts."""
    header, *rows = grid(columns)
    heads = (
        f'<th><span class="key" style="background:{colors[m]}"></span>{escape(m)}</th>' for m in header[1:]
    )
    lines = [f"<tr><th></th>{''.join(heads)}</tr>"]
    for label, *values in rows:
        lines.append(f"<tr><th>{escape(label)}</th>{''.join(f'<td>{escape(v)}</td>' for v in values)}</tr>")
    return f'<div class="table"><table>{"".join(lines)}</table></div>'


def _worst_face(error: float, outcome: Outcome) -> str:
    labelled, predicted = outcome.label.points, outcome.face.points
    assert labelled is not None
    view = tight_box(np.vstack([labelled, outcome.label.box.reshape(2, 2)]))
    tile = Tile(read_grey(outcome.path), view, _TILE, margin=1.35)
    tile.draw_lines(labelled, predicted, ORANGE)
    tile.draw_points(labelled, GREEN)
    tile.draw_points(predicted, ORANGE)
    caption = f"{outcome.path.name}: error {error:.1f}, confidence {outcome.face.confidence:.2f}"
    return _figure(
        cv2.imencode(".jpg", tile.pixels, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes(), "jpeg", caption
    )


def _chart(svg: bytes, caption: str) -> str:
    return _figure(svg, "svg+xml", caption)


def _figure(content: bytes, subtype: str, caption: str) -> str:
    source, text = f"data:image/{subtype};base64,{base64.b64encode(content).decode()}", escape(caption)
    return f'<figure><img alt="{text}" src="{source}"><figcaption>{text}</figcaption></figure>'


def _figures(style: str, *figures: str) -> str:
    return f'<div class="{style}">{"".join(figures)}</div>'
