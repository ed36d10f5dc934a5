"""What the model itself does: sentence scores and minimal pairs."""
