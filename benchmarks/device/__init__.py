"""What one device costs and gains: reading, caps, sensor accuracy and the exported file."""
