# What recording costs. docs/performance.md holds the results.

.PHONY: bench
bench: all ## time covtrace beside native runs and kcov; ONLY='lua redis' selects parts
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B -P tests/bench/recording.py $(ONLY)
