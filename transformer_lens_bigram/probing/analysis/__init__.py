"""From probes' predictions to trees, scores and the Expected Layer."""
