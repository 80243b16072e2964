"""`benchmark`: the suites, and the job that runs one."""
