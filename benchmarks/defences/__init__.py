"""What the defences cost and what they hold: `accuracy` in the simulator, `timing` with live devices."""
