# libFuzzer targets, one for each tests/fuzz/*_fuzzer.c, under ASan and UBSan.
# Each runs in build/fuzz/NAME/, which keeps its corpus, its log, and any input that fails.

FUZZ := $(BUILD)/fuzz
FUZZ_CLANG ?= clang
FUZZ_SECONDS ?= 180
FUZZ_RUNS := 2000
FUZZERS := $(or $(ONLY),$(patsubst tests/fuzz/%_fuzzer.c,%,$(wildcard tests/fuzz/*_fuzzer.c)))
# An empty stb_ds array is NULL, and clang counts adding 0 to it as an overflow.
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize=pointer-overflow \
	-fno-sanitize-recover=all

# Only the parsers and what they call, so that the build stays short.
FUZZED := $(wildcard base/*.c symbolize/*.c uprobes/*.c user/store/*.c user/reports/*.c) \
	$(wildcard uprobes/stubs/*.c uprobes/remote/*.c) user/agent/annotations.c user/agent/placement.c \
	$(addprefix user/runtimes/,plan.c branches.c connection.c inside/rewrite.c inside/link.c) \
	user/runtimes/dotnet/nettrace.c \
	maps/protocol.c user/control/server.c user/control/client.c uprobes/keeper/locks.c
FUZZED := $(filter-out user/reports/html.c,$(FUZZED)) tests/fuzz/fuzz.c

$(FUZZ)/%.o: %.c | $$(AFTER_DEPS)
	@mkdir -p $(@D)
	$(FUZZ_CLANG) $(LANGUAGE) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MD -MP -c -o $@ $<

# stb_ds ends a block of strings in an array that it declares with 8 bytes.
$(FUZZ)/base/memory.o: FUZZ_FLAGS += -fno-sanitize=bounds

$(FUZZ)/fuzzed.a: $(FUZZED:%.c=$(FUZZ)/%.o) mk/fuzz.mk
	$(RM) $@
	$(AR) rcs $@ $(filter %.o,$^)

$(FUZZ)/%/fuzzer: $(FUZZ)/tests/fuzz/%_fuzzer.o $(FUZZ)/fuzzed.a
	@mkdir -p $(@D)
	$(FUZZ_CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -fuse-ld=lld -o $@ $^ $(LDLIBS)

$(FUZZ)/%/seeds: tests/fuzz/seeds.py tests/fuzz/subject.c tests/support/made_up.py
	$(RM) -r $@
	@mkdir -p $(@D)
	cd $(@D) && COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(CURDIR)/tests \
		$(PYTHON) -B $(CURDIR)/$< $* seeds

# Runs target $(1) with the options $(2), and shows the end of its log.
run_fuzzer = (cd $(FUZZ)/$(1) && mkdir -p corpus && \
	if DEBUGINFOD_URLS= UBSAN_OPTIONS=print_stacktrace=1 \
		./fuzzer -timeout=20 -malloc_limit_mb=1100 $(2) seeds 2> log; \
	then echo "$(1): $$(tail -n 1 log)"; \
	else tail -n 60 log; echo "$(1) failed; see $(FUZZ)/$(1)/log"; exit 1; fi)

FUZZ_PARTS := $(foreach name,$(FUZZERS),$(FUZZ)/$(name)/fuzzer $(FUZZ)/$(name)/seeds)

.PHONY: fuzz test-fuzz
fuzz: $(FUZZ_PARTS) ## fuzz each parser in turn for FUZZ_SECONDS; ONLY=NAME selects one
	@$(foreach name,$(FUZZERS),$(call run_fuzzer,$(name),-max_total_time=$(FUZZ_SECONDS) corpus) &&) true

test-fuzz: $(addprefix test-fuzz/,$(FUZZERS)) ## fuzz each parser briefly, from a fixed seed

test-fuzz/%: $(FUZZ)/%/fuzzer $(FUZZ)/%/seeds
	@$(RM) -r $(FUZZ)/$*/brief && mkdir $(FUZZ)/$*/brief
	@$(call run_fuzzer,$*,-seed=1 -runs=$(FUZZ_RUNS) brief)

-include $(shell find $(FUZZ) -name '*.d' 2>/dev/null)
