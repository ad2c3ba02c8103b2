"""From a trace replay's files, ours or AIPerf's, to its row."""
