# .NET and Mono: the agents that covtrace carries in itself, and the runtimes that the tests use.

AGENT_FOLDER := $(BUILD)/user/runtimes/agents
agent_objects = $(patsubst %,$(AGENT_FOLDER)/%.o,base/channel $(addprefix user/runtimes/inside/,link $(1)))
CORE_OBJECTS := $(filter-out $(BUILD)/user/runtimes/inside/%,$(CORE_OBJECTS))
LANGUAGE += -DAGENT_FOLDER='"$(AGENT_FOLDER)"'

# An agent names no library and no symbol version, so it loads beside any glibc, and musl. It does
# not take CFLAGS: a target has no sanitizer's runtime.
$(AGENT_FOLDER)/%.o: %.c | $$(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) -O2 -fPIC -fvisibility=hidden -MD -MP \
		-fno-stack-protector -U_FORTIFY_SOURCE -c -o $@ $<

$(AGENT_FOLDER)/coreclr.so: $(AGENT_FOLDER)/symbolize/cil.o \
	$(call agent_objects,coreclr inlining modules rewrite stale words)
$(AGENT_FOLDER)/mono.so: $(call agent_objects,mono)
$(AGENT_FOLDER)/coreclr.so $(AGENT_FOLDER)/mono.so:
	$(CC) -shared -nostdlib -Wl,-z,now,-z,nodelete,-z,noexecstack -o $@ $^

$(BUILD)/user/runtimes/dotnet/dotnet.o: $(AGENT_FOLDER)/coreclr.so
$(BUILD)/user/runtimes/mono/mono.o: $(AGENT_FOLDER)/mono.so

.PHONY: runtimes bench-dotnet

runtimes: $(BUILD)/dotnet/lib/dotnet/dotnet ## install .NET under build/, and Mono, for the tests
	mk/install-packages mono-runtime mono-mcs

$(BUILD)/dotnet/lib/dotnet/dotnet:
	micromamba create --yes --quiet --prefix $(abspath $(BUILD))/dotnet --channel conda-forge \
		'dotnet-sdk=10' 'dotnet-aspnetcore=10'

bench-dotnet: all ## time .NET launches and attaches, and a service's throughput; ONLY=waiting selects
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests:tests/bench $(PYTHON) -B -P \
		tests/bench/dotnet.py $(ONLY)
