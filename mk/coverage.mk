# covtrace's own tests, recorded by covtrace. tests/coverage/enrol.c says how the two keep apart.

COVERAGE := $(BUILD)/coverage
COLLECTOR := $(BUILD)/tests/coverage/collector
ENROL := $(BUILD)/tests/coverage/enrol.o
RECORDED := BUILD=$(COVERAGE) LDFLAGS=$(ENROL)

# The reports are written even if a test fails.
.PHONY: coverage
coverage: $(BUILD)/covtrace $(COLLECTOR) $(ENROL) ## record the tests with covtrace; ONLY=WORD selects some
	@mkdir -p $(COVERAGE) $(BUILD)/debian
	ln -sfn ../debian $(COVERAGE)/debian
	$(if $(wildcard $(BUILD)/dotnet),ln -sfn ../dotnet $(COVERAGE)/dotnet)
	$(RM) $(COVERAGE)/tests.db
	$(MAKE) $(RECORDED) all $(UNIT_TESTS:$(BUILD)/%=$(COVERAGE)/%)
	$(COLLECTOR) $(COVERAGE)/tests.db $(MAKE) $(RECORDED) -k -j1 test-unit test-e2e; status=$$?; \
		$< report $(COVERAGE)/tests.db --never-run -o $(COVERAGE)/never-run.txt && \
		$< report $(COVERAGE)/tests.db --format html -o $(COVERAGE) && exit $$status

$(COLLECTOR): $(COLLECTOR).o $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)
