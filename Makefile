# Builds covtrace under build/. `make help` lists the targets; mk/*.mk holds the rest of them.

BUILD ?= build
CFLAGS ?= -O2 -g
BPF_CLANG ?= clang
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)
MAKEFLAGS += --no-builtin-rules -j$(shell nproc)

LIBRARIES := libbpf libdw libelf sqlite3 libdeflate nettle jansson libxml-2.0 libprotobuf-c
WARNINGS := -Wall -Wextra -Werror
INCLUDES = -I. -isystem $(BUILD)/generated \
	$(patsubst -I%,-isystem %,$(shell pkg-config --silence-errors --cflags $(LIBRARIES)))
LANGUAGE = -std=gnu11 -D_GNU_SOURCE $(INCLUDES)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -fPIC -fvisibility=hidden -pthread -MD -MP \
	$(CPPFLAGS) $(CFLAGS)
LDLIBS = -Wl,--as-needed $(shell pkg-config --silence-errors --libs $(LIBRARIES)) \
	-lZydis -liberty -lm -pthread
BPF_LANGUAGE = -target bpf -mcpu=v3 -D__TARGET_ARCH_x86 -I. \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)

SOURCES := $(sort $(shell find base maps symbolize uprobes user -name '*.c'))
CLI_SOURCES := $(filter user/cli/%,$(SOURCES))
CORE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out $(CLI_SOURCES),$(SOURCES)))
CLI_OBJECTS := $(CLI_SOURCES:%.c=$(BUILD)/%.o)
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
GENERATED := $(BPF_SOURCES:bpf/%.bpf.c=$(BUILD)/generated/%.skel.h)

.PHONY: all help clean
.SECONDARY:
.SECONDEXPANSION:
.DELETE_ON_ERROR:

all: $(BUILD)/covtrace ## build build/covtrace

include $(sort $(wildcard mk/*.mk))

# `make deps GOAL` installs first: nothing is generated or compiled until it has finished.
AFTER_DEPS := $(filter deps,$(MAKECMDGOALS))

$(BUILD)/covtrace: $(CLI_OBJECTS) $(BUILD)/core.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/core.a: $(CORE_OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/%.o: %.c | $(GENERATED) $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# A cached plan serves only the planner that made it.
PLANNER := $(sort $(wildcard base/*.[ch] maps/*.h symbolize/*.[ch] uprobes/*.[ch] uprobes/stubs/*.h))
LANGUAGE += -DPLANNER_DIGEST='"$(PLANNER_DIGEST)"'
$(BUILD)/uprobes/plan_cache.o: PLANNER_DIGEST = $(firstword $(shell cat $(PLANNER) | sha256sum))
$(BUILD)/uprobes/plan_cache.o: $(PLANNER)

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c | $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(BPF_CLANG) $(BPF_LANGUAGE) $(WARNINGS) -O2 -g -MD -MP -c -o $@ $<
	llvm-strip -g $@

$(BUILD)/generated/%.skel.h: $(BUILD)/bpf/%.bpf.o
	@mkdir -p $(@D)
	$(BPFTOOL) gen skeleton $< name $*_bpf > $@

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

clean: ## remove build/
	$(RM) -r $(BUILD)

-include $(shell find $(addprefix $(BUILD)/,base bpf maps symbolize uprobes user tests) \
	-name '*.d' 2>/dev/null)
