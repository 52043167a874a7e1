"""A stand-in for a person at a rig, who rounds the settings and fills in a spreadsheet."""

import csv
import math
import sys

with open(sys.argv[1]) as points, open(sys.argv[2], "w") as results:
    print("Pendulum runs\n\nLength;Angle;Period", file=results)
    for point in csv.DictReader(points):
        length, angle = round(float(point["length"]), 3), round(float(point["angle"]), 1)
        period = 2 * math.pi * math.sqrt(length / 9.81) * (1 + math.radians(angle) ** 2 / 16)
        print(f"{length};{angle};{period:.3f}".replace(".", ","), file=results)
