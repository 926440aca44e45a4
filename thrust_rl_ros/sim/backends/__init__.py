"""Physics engines that step many robots at once."""
