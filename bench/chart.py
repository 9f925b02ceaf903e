"""Draw the README's chart from the JSON of run.py: python bench/chart.py FILE > docs/chart.svg"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from statistics import median

NAMES = {
    "ringload-indexed": "ringload, later epochs",
    "ringload": "ringload, first epoch",
    "tfdata": "tf.data (no antialiasing)",
    "ffcv": "FFCV (converted files, no antialiasing)",
    "dali": "DALI on the CPU",
    "dataloader-simd": "DataLoader with Pillow-SIMD",
    "dataloader": "PyTorch DataLoader",
}


def main() -> None:
    rounds = json.loads(Path(sys.argv[1]).read_text())["workloads"]["train"]["samples_per_second"]
    bars = sorted(((median(rounds[name]), name) for name in NAMES if name in rounds), reverse=True)
    height = 40 + 24 * len(bars)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1d2430">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        '<text x="10" y="20" font-weight="bold">'
        "ImageNet JPEGs per second on two cores: decode, RandomResizedCrop(224), flip</text>"
    )
    for row, (rate, name) in enumerate(bars):
        top, width = 34 + 24 * row, 390 * rate / bars[0][0]
        colour = "#3b78c3" if name.startswith("ringload") else "#b5bcc6"
        print(
            f'<text x="262" y="{top + 13}" text-anchor="end">{NAMES[name]}</text>'
            f'<rect x="270" y="{top}" width="{width:.0f}" height="18" fill="{colour}"/>'
            f'<text x="{276 + width:.0f}" y="{top + 13}">{rate:,.0f}</text>'
        )
    print("</svg>")


if __name__ == "__main__":
    main()
