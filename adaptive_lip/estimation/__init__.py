"""Error estimates for simulators whose constants nobody knows."""
