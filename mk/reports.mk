# What the store and the reports add to the build.

LIBRARIES += nettle

$(BUILD)/user/reports/html.o: $(wildcard user/reports/html/*)

.PHONY: bench-reports
bench-reports: all ## time reports and merging beside genhtml and lcov
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B tests/bench/reports.py
