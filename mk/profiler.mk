# What the profiler adds to the build: the pprof messages, the flame graph's page, a benchmark.

GENERATED += $(BUILD)/generated/pprof.pb-c.h
CORE_OBJECTS += $(BUILD)/generated/pprof.pb-c.o

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: user/profiler/formats/%.proto \
		| $$(AFTER_DEPS)
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/generated/%.pb-c.o: $(BUILD)/generated/%.pb-c.c
	$(COMPILE) -c -o $@ $<

$(BUILD)/user/profiler/formats/flamegraph.o: $(addprefix user/profiler/formats/flamegraph.,html js)

.PHONY: bench-profile
bench-profile: all ## measure the profiler beside perf
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B tests/bench/profiler.py
