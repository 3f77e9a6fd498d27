"""The interpreter for chunks on a device: whole blocks, through the Array API alone."""
