# libcovtrace, shared and static, with its header and pkg-config file. It exports only the names in
# include/covtrace.h.

VERSION := $(shell sed -n 's/.*define COVTRACE_VERSION "\(.*\)"/\1/p' include/covtrace.h)
SONAME := libcovtrace.so.0
PUBLIC_NAMES := $(shell sed -n 's/^[a-z].*\b\(covtrace_[a-z_]*\)[^a-z_ ;].*/\1/p' include/covtrace.h)
PULL_PUBLIC := $(addprefix -u ,$(PUBLIC_NAMES))

all: $(BUILD)/lib/libcovtrace.so $(BUILD)/lib/libcovtrace.a $(BUILD)/lib/pkgconfig/covtrace.pc

# One object with every other name made local, so that the static library hides them too.
$(BUILD)/lib/covtrace.o: $(BUILD)/core.a include/covtrace.h
	@mkdir -p $(@D)
	$(CC) -r -nostdlib $(PULL_PUBLIC) -o $@ $< -liberty
	objcopy $(addprefix --keep-global-symbol=,$(PUBLIC_NAMES)) $@

$(BUILD)/lib/libcovtrace.a: $(BUILD)/lib/covtrace.o
	$(AR) rcs $@ $<

$(BUILD)/lib/libcovtrace.so: $(BUILD)/lib/covtrace.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) -o $(@D)/$(SONAME) $< $(LDLIBS)
	ln -sf $(SONAME) $@

# Paths are relative to the file, so it is right in build/ and wherever it is installed.
$(BUILD)/lib/pkgconfig/covtrace.pc: include/covtrace.pc.in include/covtrace.h mk/library.mk \
		Makefile | $$(AFTER_DEPS)
	@mkdir -p $(@D)
	install -D -m 644 include/covtrace.h $(BUILD)/include/covtrace.h
	sed 's/@VERSION@/$(VERSION)/; s/@LIBRARIES@/$(filter -l%,$(filter-out -liberty,$(LDLIBS)))/' $< > $@

.PHONY: install-library
install: install-library
install-library: all
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include include/covtrace.h
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib $(BUILD)/lib/$(SONAME) $(BUILD)/lib/libcovtrace.a
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/pkgconfig $(BUILD)/lib/pkgconfig/covtrace.pc
	ln -sf $(SONAME) $(DESTDIR)$(PREFIX)/lib/libcovtrace.so
