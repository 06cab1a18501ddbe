# What the store and the reports add to the build.

$(BUILD)/user/reports/html.o: $(wildcard user/reports/html/*)

.PHONY: bench-reports
bench-reports: all $(BUILD)/tests/bench/store ## time reports and merging beside genhtml and lcov
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B -P tests/bench/reports.py $(ONLY)

$(BUILD)/tests/bench/store: $(BUILD)/tests/bench/store.o $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)
