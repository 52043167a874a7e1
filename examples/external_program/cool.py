"""A stand-in for a solver: the temperature of a part that cools from 100 °C in a room at 20 °C."""

import argparse
import math

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, help="per minute")
parser.add_argument("--minutes", type=float)
case = parser.parse_args()

print("solving...")
print(f"temperature = {20 + 80 * math.exp(-case.rate * case.minutes):.6f} C")
