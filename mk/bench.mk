# What recording costs. docs/performance.md holds the results.

.PHONY: bench
bench: all ## time covtrace beside native runs and kcov; ONLY='lua redis' selects parts
	mk/install-packages python3.11-dbg procps
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B -P tests/bench/recording.py $(ONLY)

.PHONY: bench-counts
bench-counts: all ## time --counts and --branches beside native runs, gcov and bpftrace
	mk/install-packages bpftrace
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests:tests/bench $(PYTHON) -B -P \
		tests/bench/counts.py $(ONLY)

.PHONY: bench-wide
bench-wide: all ## time every way to record and report, on programs of many sizes; ONLY='go counts' selects
	mk/install-packages python3.11-dbg procps cargo librust-cbindgen+clap-dev
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests:tests/bench $(PYTHON) -B -P \
		tests/bench/wide.py $(ONLY)
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests:tests/bench $(PYTHON) -B -P \
		tests/bench/live.py $(ONLY)
