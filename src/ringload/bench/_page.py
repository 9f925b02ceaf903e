"""The report as one HTML page that needs no other file, script or network."""

from pathlib import Path

import numpy as np

import ringload as rl
from ringload._stats._chart import escaped
from ringload.bench._gallery import gallery
from ringload.bench._report import Report, heading, table

_POINTS = 60
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; max-width: 60em; margin: 2em auto;
       padding: 0 1em }
.verdict { font-size: 1.25em } summary { cursor: pointer }
h1 { font-size: 1em; font-weight: normal; color: #667; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.rates td + td, .rates th { text-align: right; padding-left: 2em }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(140px, 1fr)); gap: 12px }
.wide { grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)) }
.long { grid-template-columns: 1fr }
.wide img, .long img { image-rendering: auto }
figure { margin: 0 } img { width: 100%; image-rendering: pixelated }
figcaption { font-size: 12px; overflow-wrap: anywhere } small { color: #667; display: block }
li { overflow-wrap: anywhere } svg { width: 100% } svg text { font-size: 12px; fill: #667 }
"""


def _throughput(history: list[tuple[float, int]]) -> str:
    """A line over `history`, which has the time and the samples so far after each batch."""
    marks = np.array(history[:: max(1, len(history) // _POINTS)], np.float64)
    if len(marks) < 3:
        return "<p>The run was too short.</p>"
    times, rates = marks[1:, 0] - marks[0, 0], np.diff(marks[:, 1]) / np.diff(marks[:, 0])
    top = rates.max() * 1.1
    points = zip(70 + 820 * times / times[-1], 190 - 180 * rates / top, strict=True)
    grid = "".join(
        f'<path d="M70 {190 - 45 * n}h820" stroke="#dde"/>'
        f'<text x="62" y="{194 - 45 * n}" text-anchor="end">{top * n / 4:,.0f}</text>'
        f'<text x="{70 + 205 * n}" y="210" text-anchor="middle">{times[-1] * n / 4:.1f} s</text>'
        for n in range(5)
    )
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return (
        f'<svg viewBox="0 0 920 216" role="img">{grid}'
        f'<polyline points="{line}" fill="none" stroke="#3b78c3" stroke-width="2"/></svg>'
    )


def write(path: Path, report: Report, history: list[tuple[float, int]], fresh: rl.Loader) -> None:
    title, *details = heading(report)
    top, *rows = table(report)
    cells = "".join(f"<th>{escaped(cell)}</th>" for cell in top) + "".join(
        "<tr>" + "".join(f"<td>{escaped(cell)}</td>" for cell in row) for row in rows
    )
    path.write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>ringload: {escaped(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escaped(title)}</h1>{report.stats._lead_html()}"
        f"<h2>The run</h2><p>{'<br>'.join(map(escaped, details))}</p>"
        f'<table class="rates"><tr>{cells}</table>'
        f"<h2>The stages</h2>{report.stats._details_html()}"
        f"<details><summary>Samples a second over time</summary>{_throughput(history)}</details>"
        f"<h2>Samples, as the model gets them</h2>{gallery(fresh)}</html>\n",
        encoding="utf-8",
    )
