"""Anchors and queries as the CSVs of `infersweep project`, and a made-up server whose true figures are known."""

import csv
import io

SETUP = {"model": "llama70b", "hardware": "h200", "framework": "vllm", "precision": "fp8", "tp": 4}
SETUP |= {"isl": 1024, "osl": 1024}


def query(conc=16, **columns):
    return SETUP | {"conc": conc} | columns


def anchor(conc=16, slowdown=1, **columns):
    """A point of the made-up server. Its costs are plausible, and not the projector's own."""
    row = query(conc, **columns)
    tp, isl, osl = row["tp"], row["isl"], row["osl"]
    prefill = isl * (0.11 / tp + 0.008)
    step = 4 + 17 / tp + conc * (0.015 + 3.6e-5 * (isl + osl / 2) / tp)
    figures = {"mean_tpot_ms": step + (conc - 1) * prefill / osl, "mean_ttft_ms": 30 + prefill * (1.3 + conc / 20)}
    return {name: slowdown * value for name, value in figures.items()} | row


def ladder(concs=(4, 16, 64), **columns):
    return [anchor(conc, **columns) for conc in concs]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def parse_csv(text):
    """Rows with the figures as numbers, or None where they are empty."""
    return [
        {
            name: (float(cell) if cell else None) if "_ms" in name or "tput" in name else cell
            for name, cell in row.items()
        }
        for row in csv.DictReader(io.StringIO(text))
    ]
