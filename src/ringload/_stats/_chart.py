"""Where the time goes, as bars in HTML that need no script or style sheet."""

import html
from typing import NamedTuple

from ringload._core._errors import printable
from ringload._stats._stage import Row

_MAX_BARS, _LEAST_SHARE = 6, 0.01
_COLOURS = {
    "your step": "#3d9a6a",
    "computing": "#3b78c3",
    "waiting for I/O": "#e08a2c",
    "waiting for a core": "#a455b8",
    "waiting for the loader": "#b5bcc6",
}


class _Bar(NamedTuple):
    """`parts` has shares of the full width, by their meaning."""

    name: str
    parts: dict[str, float]


def escaped(text: str) -> str:
    return html.escape(printable(text))


def _bar_of(name: str, rows: list[Row], total_s: float) -> _Bar:
    parts = {
        "computing": sum(row.cpu_seconds or 0 for row in rows),
        "waiting for I/O": sum(row.blocked_seconds or 0 for row in rows),
        "waiting for a core": sum(row.queued_seconds or 0 for row in rows),
    }
    return _Bar(name, {meaning: seconds / total_s for meaning, seconds in parts.items()})


def _line(bar: _Bar) -> str:
    parts = "".join(
        f'<div title="{meaning}: {share:.0%}" '
        f'style="width:{share:.2%};height:1.3em;background:{_COLOURS[meaning]}"></div>'
        for meaning, share in bar.parts.items()
    )
    return (
        f'<div style="overflow-wrap:anywhere">{escaped(bar.name)}</div>'
        f'<div style="display:flex">{parts}</div>'
        f'<div style="text-align:right">{sum(bar.parts.values()):.0%}</div>'
    )


def chart(wait_share: float, working: list[Row]) -> str:
    """`working` are the workers' rows without the idle one, the longest first."""
    total_s = sum(row.seconds for row in working) or 1
    shown = [row for row in working[:_MAX_BARS] if row.seconds >= _LEAST_SHARE * total_s]
    bars = [_bar_of(row.name, [row], total_s) for row in shown]
    if rest := working[len(shown) :]:
        bars.append(_bar_of("the rest", rest, total_s))
    loop = [
        _Bar("waits", {"waiting for the loader": wait_share}),
        _Bar("your step", {"your step": 1 - wait_share}),
    ]
    title = '<b style="grid-column:1/-1;margin-top:.6em">{}</b>'.format
    legend = "".join(
        f'<span style="white-space:nowrap"><span style="color:{_COLOURS[meaning]}">&#9632;</span> '
        f"{meaning}</span> &nbsp; "
        for meaning in _bar_of("", [], 1).parts
    )
    return (
        '<div class="chart" style="display:grid;grid-template-columns:fit-content(30%) 1fr auto;'
        f'gap:5px 12px;align-items:center;max-width:56em">{title("The loop&rsquo;s time")}'
        f"{''.join(map(_line, loop))}{title('The workers&rsquo; time')}"
        f"{''.join(map(_line, bars))}</div><p>{legend}</p>"
    )
