"""NVML, AMD SMI and DCGM behind one interface, and energy. Internal."""
