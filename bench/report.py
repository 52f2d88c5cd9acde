"""Prints the tables from lines that tarn-bench or compare.py wrote."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Line = dict[str, Any]

PEERS = {
    "torch_us": "PyTorch",
    "torch_compile_us": "torch.compile",
    "cudnn_us": "cuDNN",
    "onednn_us": "oneDNN",
    "onnxruntime_us": "ONNX Runtime",
}
PASSES = ("forward", "train")
BEST = "best peer in each cell"


def load(path: Path) -> list[Line]:
    return [json.loads(text) for text in path.read_text().splitlines()]


def best_peer(line: Line) -> float | None:
    return min((line[key] for key in PEERS if key in line), default=None)


def over_copy(lines: list[Line], which_pass: str) -> dict[str, list[float]]:
    """Each contender's times over the copy, in the cells that it has, without the latency rows."""
    ratios: dict[str, list[float]] = {}
    for line in lines:
        if line["pass"] != which_pass or line.get("latency"):
            continue
        times = {"Tarn": line["us"], BEST: best_peer(line)}
        for name, time in (times | {name: line.get(key) for key, name in PEERS.items()}).items():
            if time is not None:
                ratios.setdefault(name, []).append(time / line["copy_us"])
    return ratios


def table(head: list[str], rows: list[list[str]]) -> str:
    return "".join("| " + " | ".join(row) + " |\n" for row in [head, ["---"] * len(head), *rows])


def means_table(lines: list[Line]) -> str:
    ratios = [over_copy(lines, which_pass) for which_pass in PASSES]

    def entry(values: list[float] | None) -> str:
        return (
            f"{geometric_mean(values):.2f} (worst {max(values):.2f}; {len(values)} cells)"
            if values
            else "none"
        )

    names = dict.fromkeys(name for each in ratios for name in each)
    rows = [[name, *(entry(each.get(name)) for each in ratios)] for name in names]
    return table(["time over the copy", *PASSES], rows)


def cells_table(lines: list[Line]) -> str:
    """Ours and the best peer's time over the copy, in bold where the peer is faster."""

    def column(line: Line) -> str:
        return f"{line['dtype']} {line['layout'].removeprefix('channels_')} {line['pass']}"

    def entry(line: Line) -> str:
        ours, peer = f"{line['us'] / line['copy_us']:.2f}", best_peer(line)
        if peer is None:
            return ours
        text = f"{ours} / {peer / line['copy_us']:.2f}"
        return f"**{text}**" if peer < line["us"] else text

    columns = list(dict.fromkeys(map(column, lines)))
    rows: dict[str, dict[str, str]] = {}
    for line in lines:
        rows.setdefault(line["name"], {})[column(line)] = entry(line)
    body = [[name, *(row.get(key, "") for key in columns)] for name, row in rows.items()]
    return table(["Tarn / best peer", *columns], body)


def latency_table(lines: list[Line]) -> str:
    keys = [key for key in PEERS if any(key in line for line in lines)]
    rows = [
        [" ".join(line[key] for key in ("name", "dtype", "layout", "pass"))]
        + [f"{line[key]:.1f}" if key in line else "none" for key in ["us", *keys]]
        for line in lines
    ]
    return table(["microseconds a call", "Tarn", *(PEERS[key] for key in keys)], rows)


def markdown(lines: list[Line]) -> str:
    streaming = [line for line in lines if not line.get("latency")]
    latency = [line for line in lines if line.get("latency")]
    parts = [means_table(streaming), cells_table(streaming)] if streaming else []
    return "\n".join([*parts, latency_table(latency)] if latency else parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="files of lines")
    print("\n".join(markdown(load(path)) for path in parser.parse_args().runs))


if __name__ == "__main__":
    main()
