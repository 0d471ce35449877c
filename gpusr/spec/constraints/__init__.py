"""The constraints say what a formula must keep to, on the device and on the host."""
