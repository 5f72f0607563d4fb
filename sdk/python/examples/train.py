"""Fits y = weight * x to three points, as the program that quickstart.py submits."""

from pathlib import Path

points = {1: 2.0, 2: 4.0, 3: 6.0}
weight = sum(x * y for x, y in points.items()) / sum(x * x for x in points)
print(f"trained on {len(points)} points")
Path("model.txt").write_text(f"weight {weight}")
