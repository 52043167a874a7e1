"""How a result is shown: its printed summary, its plots and the sign-off page."""
