"""Random faults and commands on real processes, compared with a run that has no faults."""
