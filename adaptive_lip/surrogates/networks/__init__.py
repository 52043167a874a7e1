"""Networks that are Lipschitz by construction."""
