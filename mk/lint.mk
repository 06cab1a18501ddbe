# Formatting and static checks, on tests too.

tree = $(sort $(shell find . -path ./$(BUILD) -prune -o -path ./.git -prune -o -type f \( $(1) \) \
	-printf '%P\n'))
C_FILES = $(call tree,-name '*.[ch]' -o -name '*.cpp')
SCRIPTS = $(shell grep -lE '^\#!.*\b(ba)?sh$$' $(call tree,-perm -u+x) /dev/null)
RUFF ?= ruff
# The analyzer's own limit spends minutes inside stb_ds's macros.
ANALYSIS := -Xclang -analyzer-config -Xclang max-nodes=15000

.PHONY: lint format

lint: $(addprefix tidy/,$(filter %.c %.cpp,$(C_FILES))) ## run clang-format, clang-tidy, shellcheck, ruff
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)
	$(RUFF) check --no-cache .
	$(RUFF) format --no-cache --check tests

format: ## reformat the C and Python
	clang-format -i $(C_FILES)
	$(RUFF) format --no-cache tests

tidy/%.bpf.c: %.bpf.c
	clang-tidy --quiet $< -- $(ANALYSIS) $(BPF_LANGUAGE)

tidy/%.c: %.c | $$(GENERATED)
	clang-tidy --quiet $< -- $(ANALYSIS) $(LANGUAGE) -Iinclude

tidy/%.cpp: %.cpp
	clang-tidy --quiet $< -- $(ANALYSIS) -std=c++17
