"""What the daemon serves over HTTP: probes, metrics and the inspection page."""
