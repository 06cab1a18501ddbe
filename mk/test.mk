# Unit tests (cmocka, one program for each tests/unit/*_test.c) and end-to-end tests (pytest).

PYTHON ?= /usr/bin/python3
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_test.c,$(wildcard tests/unit/*.c)))
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: test test-unit test-sanitized test-e2e test-soak

test: all ## run the unit tests, plain and sanitized, then the end-to-end tests
	$(MAKE) test-unit
	$(MAKE) test-sanitized
	$(MAKE) test-e2e

test-unit: $(UNIT_TESTS) ## run the unit tests; they need no root
	@set -e; for program in $^; do echo "$$program"; $$program; done

test-sanitized: ## run the unit tests under ASan and UBSan
	$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZERS)' test-unit

test-e2e: all ## run the end-to-end tests; ONLY=WORD selects some
	COVTRACE_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest -c tests/pytest.ini -n 2 \
		--timeout 900 tests/e2e $(if $(ONLY),-k '$(ONLY)')

test-soak: ## attach and detach a thousand times, with and without counts
	TEST_CYCLES=1000 $(MAKE) test-e2e ONLY=many_attaches

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(UNIT_SUPPORT) $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS) -lcmocka -lz
