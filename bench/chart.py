"""Draws the README's chart from what the benchmarks print.

usage: ./dev bench | tee results.txt && python3 bench/chart.py < results.txt > docs/speed.svg
"""

import re
import sys
from html import escape

HEADLINES = {
    "quantize": "Quantize to Q4_K_M",
    "quantize-iq4": "Quantize to IQ4_XS",
    "quantize-iq3": "Quantize to IQ3_XXS",
    "quantize-iq2": "Quantize to IQ2_M",
    "quantize-iq1": "Quantize to IQ1_M",
    "dequantize": "Q4_K_M to bf16",
    "npz": "NPZ to safetensors",
    "load": "Load into NumPy",
    "raster-deflate": "Read a Deflate GeoTIFF",
    "raster-lzw": "Read an LZW GeoTIFF",
    "chips": "Read training chips",
}
LEFT, LONGEST, PITCH, TOP = 175, 340, 42, 44


def times_of(results: str, row: str) -> tuple[float, float, str, float]:
    """Returns a row's speed-up, tensorferry's seconds, and the fastest peer's name and seconds."""
    line = re.search(rf"^{row}(?: \(.*\))?: ([\d.]+)x.*?; (.*)", results, re.MULTILINE)
    if not line:
        sys.exit(f"the results have no row {row}")
    seconds = {name: float(time) for name, time in re.findall(r"(\w[^,]*) ([\d.]+) s", line[2])}
    ours = seconds.pop("tensorferry")
    peer = min(seconds, key=seconds.__getitem__)
    return float(line[1]), ours, peer, seconds[peer]


def bar(y: int, share: float, color: str, label: str) -> str:
    length = LONGEST * share
    return (
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="14" fill="{color}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{y + 11}" font-size="12">{label}</text>'
    )


def main() -> None:
    results, height = sys.stdin.read(), TOP + PITCH * len(HEADLINES)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {height}" font-family="sans-serif" font-size="13">'
    )
    print('<rect width="100%" height="100%" fill="white"/>')
    print(
        '<text x="10" y="24" font-weight="bold">Time beside the fastest peer, on two cores. Shorter is faster.</text>'
    )
    for index, (row, title) in enumerate(HEADLINES.items()):
        ratio, ours, peer, theirs = times_of(results, row)
        y = TOP + PITCH * index
        print(f'<text x="10" y="{y + 19}">{title}</text>')
        print(bar(y, min(1 / ratio, 1), "#1f6feb", f"tensorferry, {ours:.2g} s: {ratio:.1f} times as fast"))
        print(bar(y + 16, min(ratio, 1), "#afb8c1", f"{escape(peer)}, {theirs:.2g} s"))
    print("</svg>")


if __name__ == "__main__":
    main()
