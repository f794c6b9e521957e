"""Who pays for each GPU: tenants, their shares and their accounts. Pure functions, with no I/O."""
