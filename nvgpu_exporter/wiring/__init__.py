"""Builds each part of a `Monitor`, and the web server, from the settings. The parts themselves know no settings."""
