"""The `dcgm-power` package that srt-slurm leaves. All that its manifest claims is worked out again from its files."""
