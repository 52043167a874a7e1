#!/bin/sh
# Ask and tell through CSV files, as one would by hand. Run it in this folder.
set -e

adaptive-lip forecast study.toml
while true; do
    adaptive-lip ask study.toml -n 100 --out points.csv
    [ "$(wc -l < points.csv)" -gt 1 ] || break  # only the header: no more are needed
    python3 measure.py points.csv results.csv
    adaptive-lip tell study.toml results.csv
done
adaptive-lip status study.toml --check
