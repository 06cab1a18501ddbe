# Installs the Debian packages named in mk/packages.txt.

# Beside goals that only build, as in `make deps demo`, it leaves out what the tests need.
OTHER_GOALS := $(filter-out deps,$(MAKECMDGOALS))
BUILDS_ONLY := $(if $(filter-out all demo deb install,$(OTHER_GOALS)),,$(OTHER_GOALS))

.PHONY: deps
deps: ## install the Debian packages for the other goals named; alone, those for the tests too
	mk/install-packages $$(sed '$(if $(BUILDS_ONLY),/^# To test/Q; )s/#.*//' mk/packages.txt)
