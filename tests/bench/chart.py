"""A bar for each system's median, with a line over the range of its runs."""

import statistics

WIDTH, LEFT, RIGHT, TOP, ROW = 640, 110, 70, 48, 38


def chart(rates):
    scale = (WIDTH - LEFT - RIGHT) / max(map(max, rates.values()))
    height = TOP + ROW * len(rates) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="14" fill="#1f2933">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="28" font-weight="bold">Committed placements a second'
        '<tspan font-weight="normal" fill="#616e7c"> (median and range)</tspan></text>',
    ]
    for index, (name, each) in enumerate(rates.items()):
        y, median = TOP + ROW * index, statistics.median(each)
        low, high = (LEFT + scale * end(each) for end in (min, max))
        colour = "#9aa5b1" if index else "#2680c2"
        parts += [
            f'<text x="16" y="{y + 18}">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{scale * median:.0f}" height="26" fill="{colour}"/>',
            f'<path d="M{low:.0f} {y + 8}v10m0-5H{high:.0f}m0-5v10" stroke="#1f2933" fill="none"/>',
            f'<text x="{high + 8:.0f}" y="{y + 18}">{median:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
