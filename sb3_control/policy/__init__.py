"""Loading, running and exporting policies, which map raw observations to an env's actions."""
