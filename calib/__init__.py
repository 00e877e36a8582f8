"""INT8 calibration: activation ranges, Q/DQ nodes and the sensitivity of each layer."""
