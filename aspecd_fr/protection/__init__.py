"""From raw to protected templates: methods, module files, thresholds and the `Protector`."""
