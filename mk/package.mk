# Installing and packaging. The references and the completions are made from each command's --help.

PREFIX ?= /usr/local
ZSH_COMPLETIONS ?= $(PREFIX)/share/zsh/site-functions
COMMANDS := $(shell grep -o '{"[a-z-]*", command_' user/cli/main.c | cut -d '"' -f 2)
REFERENCES := $(addprefix $(BUILD)/packaging/,manual markdown bash zsh)
SHARE = $(DESTDIR)$(PREFIX)/share

all: $(REFERENCES)

$(BUILD)/packaging/help: $(BUILD)/covtrace
	@mkdir -p $(@D)
	for command in $(COMMANDS); do echo "@COMMAND $$command"; $< $$command --help || exit; done > $@

$(REFERENCES): $(BUILD)/packaging/%: packaging/%.awk packaging/%.in packaging/help.awk \
		packaging/topics.txt $(BUILD)/packaging/help
	awk -v version=$(VERSION) -f packaging/help.awk -f $< packaging/$*.in $(@D)/help \
		packaging/topics.txt > $@

.PHONY: reference install deb
reference: $(BUILD)/packaging/markdown ## write docs/commands.md from each command's --help
	cp $< docs/commands.md

install: all ## install the command, the library and the manuals under DESTDIR and PREFIX
	install -D $(BUILD)/covtrace $(DESTDIR)$(PREFIX)/bin/covtrace
	install -D -m 644 $(BUILD)/packaging/manual $(SHARE)/man/man1/covtrace.1
	install -D -m 644 $(BUILD)/packaging/bash $(SHARE)/bash-completion/completions/covtrace
	install -D -m 644 $(BUILD)/packaging/zsh $(DESTDIR)$(ZSH_COMPLETIONS)/_covtrace
	install -D -m 644 -t $(SHARE)/doc/covtrace README.md CHANGELOG.md LICENSE \
		packaging/copyright
	install -D -m 644 -t $(SHARE)/doc/covtrace/docs docs/*.md
	install -D -m 644 -t $(SHARE)/doc/covtrace/docs/images docs/images/*

deb: all ## build a package for this release of Debian, in build/
	$(RM) -r $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/debian/covtrace PREFIX=/usr \
		ZSH_COMPLETIONS=/usr/share/zsh/vendor-completions
	packaging/make-deb $(BUILD)/deb $(VERSION) $(BUILD)
