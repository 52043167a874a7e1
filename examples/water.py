"""Certify a surrogate of CoolProp's density of liquid water to 0.1 kg/m³."""

import CoolProp
import numpy as np

import adaptive_lip as al

state = CoolProp.AbstractState("HEOS", "Water")


def density(x):
    temperature, pressure = x
    state.update(CoolProp.PT_INPUTS, pressure, temperature)
    return state.rhomass()


domain = {"T": (280, 360), "p": (1e5, 2e7)}
# Water expands when it is warmed and shrinks when it is squeezed, each within known limits.
slopes = al.Slopes({"T": (-0.70, -0.03), "p": (4e-7, 5e-7)})

result = al.Loop(density, domain, slopes, target=0.1, rng=0).run()
print(result)

fresh = np.random.default_rng(1).uniform(result.domain.low, result.domain.high, (20_000, 2))
error = np.abs(result.predict(fresh) - [density(x) for x in fresh]).max()
print(f"\nSimulator calls:               {result.calls:,}")
print(f"Certified bound:               {result.certificate.bound:.5f} kg/m³")
print(f"Error on {len(fresh):,} fresh points:  {error:.5f} kg/m³")

result.plot().savefig("water.png", dpi=110)
print("The samples, the cell bounds and the convergence are in water.png")
