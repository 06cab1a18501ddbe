# A first look: covtrace attached to a small program that is already running.

.PHONY: demo
demo: all $(BUILD)/shop ## attach to a running demo program and show its coverage
	@examples/demo $(BUILD)

$(BUILD)/shop: examples/shop.c | $$(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -O1 -g -o $@ $<
