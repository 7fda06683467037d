"""The driver, the device, its memory and its programs: all that the kernel families stand on."""
