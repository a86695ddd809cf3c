"""Writes compare.py's results as Markdown tables, and as a chart."""

import statistics
from dataclasses import dataclass
from typing import Any

from timing import show

Report = dict[str, Any]
RX570_BYTES, RX570_FLOPS = 224e9, 5.1e12  # A second, by its data sheet.


@dataclass(frozen=True)
class Row:
    name: str
    ours: Report
    peer: Report
    tuned: Report | None
    tf32: Report | None
    verdict: str

    def yardstick(self, kind: str) -> Any:
        return self.peer["copy" if "copy" in self.peer else kind]

    def ratio(self, kind: str, side: Report | None = None) -> float:
        return float((side or self.ours)[kind]["median"] / self.yardstick(kind)["median"])

    def times(self, kind: str) -> list[str]:
        cells = [show(self.ours[kind]), show(self.yardstick(kind)), f"{self.ratio(kind):.2f}"]
        cells += [f"{self.ratio(kind, self.tuned):.2f}" if self.tuned else ""]
        return [*cells, f"{self.tf32[kind]['median']:.3g}" if self.tf32 else ""]

    def costs(self) -> list[str]:
        moved, sides = self.ours["bytes_touched"], (self.ours, self.peer)
        roofline = max(moved / RX570_BYTES, self.ours["flops"] / RX570_FLOPS)
        starts = [f"{s['first_result'] - s['started']:.1f}" for s in sides if s["started"]]
        return [
            *[str(self.ours["kernels_launched"]), f"{moved / 1e9:.3g}", f"{1000 * roofline:.3g}"],
            ", ".join(f"{(side['peak_bytes'] or 0) / 2**20:.0f}" for side in sides),
            ", ".join(starts) if len(starts) == 2 else "",
        ]


def _table(title: str, headings: list[str], lines: list[list[str]]) -> str:
    """Without its empty columns."""
    columns = [column for column in zip(headings, *lines, strict=True) if any(column[1:])]
    rule = [["---"] * len(columns)]
    head, *body = zip(*columns, strict=True) if lines else [()]
    text = "".join(f"| {' | '.join(line)} |\n" for line in [head, *rule, *body])
    return f"{title}\n\n{text}\n" if lines else ""


def _layer_mean(rows: list[Row], tuned: bool = False) -> float | None:
    layers = [row for row in rows if row.name.startswith("layer_") and (row.tuned or not tuned)]
    ratios = [row.ratio("on_device", row.tuned if tuned else None) for row in layers]
    return statistics.geometric_mean(ratios) if len(ratios) > 1 else None


def tables(rows: list[Row]) -> str:
    times = ["Row", "Ours, ms", "Peer, ms", "Ratio", "Ratio, tuned", "Peer in tf32, ms"]
    costs = ["Row", "Launches", "GB moved", "RX 570 roofline, ms (an estimate)"]
    costs += ["Peak MiB: ours, peer", "Start, s: ours, peer"]
    networks = [row for row in rows if "call" in row.ours]
    on_device = [
        [
            r.name,
            *r.times("on_device"),
            f"{r.tuned['tuning_seconds']:.0f}" if r.tuned else "",
            r.verdict,
        ]
        for r in rows
    ]
    text = _table("The call:", times, [[row.name, *row.times("call")] for row in networks])
    text += _table("On the device:", [*times, "Tuning, s", "Difference"], on_device)
    text += _table("Costs:", costs, [[row.name, *row.costs()] for row in networks])
    for words, mean in (("", _layer_mean(rows)), (", tuned", _layer_mean(rows, True))):
        text += f"Geometric mean of the layers{words}: {mean:.2f}.\n" if mean else ""
    devices = {f"Ours on {row.ours['device']}; the peer on {row.peer['device']}." for row in rows}
    return text + "\n".join(sorted(devices))


def chart(rows: list[Row]) -> str:
    """A bar for each untuned ratio: of the call where there is one."""
    bars = {
        row.name: row.ratio("call" if "call" in row.ours else "on_device")
        for row in rows
        if not row.name.startswith(("attention_", "layer_", "stream_"))
    }
    if mean := _layer_mean(rows):
        bars["single layers, geometric mean"] = mean
    left, step, top = 210, 22, 34
    unit, height = 440 / max([1.0, *bars.values()]), top + step * len(bars) + 22
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20">Our time over the peer\'s on {rows[0].ours["device"]}, untuned. '
        "Shorter is better.</text>",
        f'<path d="M{left + unit:.0f} {top}V{height - 18}" stroke="#999"/>',
        f'<text x="{left + unit:.0f}" y="{height - 5}" text-anchor="middle">the peer</text>',
    ]
    for number, (name, ratio) in enumerate(sorted(bars.items(), key=lambda bar: bar[1])):
        y, width, colour = top + step * number, unit * ratio, "#2a7f62" if ratio <= 1 else "#c8702a"
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>',
            f'<text x="{left + width + 6:.0f}" y="{y + 13}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
